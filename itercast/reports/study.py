"""Write a study's report, figures and tables."""

import shlex
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from itercast.data.writing import write_csv
from itercast.reports.figure_files import save_figures
from itercast.reports.page import write_report

if TYPE_CHECKING:
    from itercast.studies import StudyResults


def report_study(
    results: "StudyResults | str | PathLike[str]",
    folder: str | PathLike[str] | None = None,
    *,
    figures: str | None = None,
    tables: bool = False,
) -> Path:
    """Draw stored results, without recomputing them.

    results: what `run_study` returned, or results.nc, or its folder.
    folder: for the report. By default, beside the results.
    figures: "pdf", "svg" or "png", to save each figure as well.
    tables: write cells.csv and curves.csv as well.

    Returns the report's file.

    >>> from itercast.studies import Study, run_study
    >>> report_study(run_study(Study(d=50, m=8, steps=5, trials=32), "results")).name
    'index.html'
    """
    from itercast.studies import StudyResults, open_results  # HDF5 is slow to load, so only now.
    from itercast.studies.sections import sections_of

    stored = results if isinstance(results, StudyResults) else open_results(results)
    sections = sections_of(stored)
    page = write_report(
        sections,
        folder or stored.path.parent,
        title=stored.title,
        command=shlex.join(["itercast", "report", str(stored.path)]),
    )
    if figures:
        save_figures(sections, page.parent / "figures", figures)
    if tables:
        write_csv(stored.cells.reset_index().assign(study=stored.title), page.parent / "cells.csv", ours=True)
        write_csv(stored.curves(), page.parent / "curves.csv", ours=True)
    return page
