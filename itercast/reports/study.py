"""A study's report, figures and tables."""

import shlex
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from itercast.data.writing import write_csv
from itercast.reports.drawing import save_figures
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
    """Draw stored results, into `folder` or else beside them. Returns the report's file.

    figures: "pdf", "svg" or "png", to save each figure as well.
    tables: write cells.csv and curves.csv as well.
    """
    from itercast.studies import StudyResults, open_results  # HDF5 is slow to load, and other reports do without it

    stored = results if isinstance(results, StudyResults) else open_results(results)
    sections = stored.sections()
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
