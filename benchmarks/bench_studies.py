import numpy as np

from benchmarks.conftest import in_own_process, seconds
from itercast.reports import report_study
from itercast.studies import Study, run_study, runner, work


def grid(lams):
    return {
        "d": [100, 200, 300, 400, 500],
        "m": [8, 16, 24, 32],
        "sigma": 0.1,
        "steps": 100,
        "lam": np.geomspace(40, 400, lams).tolist(),
    }


def bench_a_thousand_cells(note, tmp_path, monkeypatch):
    run_study(Study(**grid(1)), tmp_path / "warm", workers=1)
    inside = []

    def timed_work(*args):
        result = []
        inside.append(seconds(lambda: result.append(work.work(*args))))
        return result[0]

    monkeypatch.setattr(runner, "work", timed_work)
    whole = seconds(lambda: run_study(Study(**grid(50)), tmp_path / "timed", workers=1))
    note("1,000 cells: time outside prediction, simulation and statistics", f"{1 - sum(inside) / whole:.1%}")
    drawing = seconds(lambda: report_study(tmp_path / "timed"))
    note("1,000 cells: the report", f"{drawing:.1f} s, {(tmp_path / 'timed/index.html').stat().st_size / 1e6:.1f} MB")

    def fresh(lams, workers):
        folder = tmp_path / f"{lams}-{workers}"
        return in_own_process(
            f"from itercast.studies import *\nrun_study(Study(**{grid(lams)}), {str(folder)!r}, workers={workers})"
        )

    (few, few_peak), (one, peak), (two, _) = fresh(5, 1), fresh(50, 1), fresh(50, 2)
    note(
        "100 and 1,000 cells, one worker",
        f"{few:.1f} s and {one:.1f} s ({one / few:.1f}×); {few_peak:.0f} MB and {peak:.0f} MB",
    )
    note("1,000 cells, two workers", f"{two:.1f} s ({one / two:.2f}× one)")
