import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import matplotlib.figure
import pytest

from itercast import SGD, Problem, ProxLinear, State
from itercast.predictions import predict
from itercast.reports import page, plot, save_figures, write_report
from itercast.results import Panel, Result, Series
from itercast.simulate import simulate
from itercast.validate import compare

SETTING = Problem(100, 0.1), ProxLinear(16, 10), State.from_overlap(0.9), 40
HOSTILE = "<script>alert(1)</script> $x^$"


def test_a_report_is_one_repeatable_file_with_no_outside_links(tmp_path):
    verdicts = [compare(*SETTING, rng=0), compare(SETTING[0], SGD(16, 2), *SETTING[2:], rng=0)]
    first, second = (write_report(verdicts, tmp_path / name).read_text() for name in "ab")
    assert first == second
    assert first.index("Of 2 checks: 1 ") < first.index("<svg")
    assert first.count("<svg") == 13
    assert not re.search(r"""(src|href)=["'](?!#|data:)|@import|url\((?!#)""", first)


def test_threads_and_the_users_style_change_neither_reports_nor_settings(tmp_path):
    result = Result(title="", summary="", figures=[Panel("a", "b", "c", [Series("line", "d", [0, 1], [1, 2])])])
    plain = write_report(result, tmp_path).read_text()
    with matplotlib.rc_context({"axes.facecolor": "black", "lines.marker": "o", "text.usetex": True}):
        before = dict(matplotlib.rcParams.find_all("^(?!backend)"))
        with ThreadPoolExecutor(4) as pool:
            pages = list(pool.map(lambda i: write_report(result, tmp_path / str(i)).read_text(), range(12)))
        assert dict(matplotlib.rcParams.find_all("^(?!backend)")) == before
    assert set(pages) == {plain}


def test_users_text_stays_text(tmp_path):
    panel = Panel(HOSTILE, HOSTILE, HOSTILE, [Series("line", HOSTILE, [0, 1], [1, 2])])
    result = Result(
        title=HOSTILE,
        summary=HOSTILE,
        notes=[HOSTILE],
        figures=[panel],
        table=[{HOSTILE: HOSTILE}],
        settings={HOSTILE: HOSTILE},
    )
    html = write_report([result, result], tmp_path, title=HOSTILE, command=HOSTILE).read_text()
    assert "<script" not in html
    assert "$x^$</text>" in html


def test_an_interrupt_leaves_the_earlier_report_whole(tmp_path, monkeypatch):
    result = Result(title="old", summary="")
    before = write_report(result, tmp_path).read_text()

    def interrupted(path, text, **_):
        path.write_bytes(text[:100].encode())
        raise KeyboardInterrupt

    monkeypatch.setattr(page.Path, "write_text", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_report(replace(result, title="new"), tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == [before]


def test_somebody_elses_page_is_not_overwritten(tmp_path):
    (tmp_path / "index.html").write_text("my site")
    with pytest.raises(ValueError, match="not an itercast report"):
        write_report([], tmp_path)


def test_results_draw_onto_the_users_axes_and_into_files(tmp_path):
    ax = matplotlib.figure.Figure().add_subplot()
    assert plot(predict(*SETTING, band=0.9), plot(simulate(*SETTING, rng=0), ax)) is ax
    assert (len(ax.lines), len(ax.collections), ax.get_yscale()) == (4, 1, "log")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "runs, 5% to 95%",
        "mean of 100 runs",
        "predicted",
        "predicted 90% band",
    ]
    assert all(path.read_bytes().startswith(b"%PDF") for path in save_figures(compare(*SETTING, rng=0), tmp_path))
