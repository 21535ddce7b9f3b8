"""Every example in the manual runs, in order, in an empty folder."""

import re
import shlex
from pathlib import Path

import matplotlib
import pytest

from itercast.validate import claims

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, itercast):
    matplotlib.use("agg")
    text, names = page.read_text(encoding="utf-8"), {"__name__": "example"}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "toml":
            Path("study.toml").write_text(code)
        elif language == "sh":
            for line in code.splitlines():
                done = itercast(*shlex.split(line)[1:])
                assert done.returncode == 0, (line, done.stdout, done.stderr)
    for name, function in names.items():
        if name.startswith("test_"):
            function()
    assert [link for link in re.findall(r"\]\(([^)#]+)", text) if not (page.parent / link).exists()] == []


def test_every_claim_is_listed():
    text = (ROOT / "docs/verdicts.md").read_text(encoding="utf-8")
    assert [name for name in claims() if f"`{name}`" not in text] == []
