"""Every example in the manual runs, in order, in an empty folder."""

import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import cloudpickle
import matplotlib
import pytest

from itercast.validate import claiming, claims

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, itercast, monkeypatch, request):
    matplotlib.use("agg")
    text, example = page.read_text(encoding="utf-8"), ModuleType("example")
    names = vars(example)
    monkeypatch.setitem(sys.modules, "example", example)
    cloudpickle.register_pickle_by_value(example)  # as for a script's own classes
    request.addfinalizer(lambda: claiming.DEFINED.pop("halving", None))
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
