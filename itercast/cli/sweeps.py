"""The commands for studies."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from itercast.cli import options as o
from itercast.cli.output import CSV, Output, print_json, print_table
from itercast.cli.process import exit_with

if TYPE_CHECKING:
    from itercast.studies import StudyResults

Tables = Annotated[bool, Option("--tables", help="Also write cells.csv and curves.csv beside the report.")]


def run(
    study: Annotated[Path, Argument(help="A TOML file. The repository's reports folder has examples.")],
    out: Annotated[Path | None, Option(help="The folder for results and report.", show_default="reports/NAME")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the cells, with estimates of time and memory.")] = False,
    load: o.Load = None,
    workers: o.Workers = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler to run on.")] = None,
    figures: o.Figures = None,
    tables: Tables = False,
    as_json: o.Json = False,
) -> None:
    """Run a grid of settings. The same command resumes it, and computes only what is new."""
    from itercast import studies

    parsed = studies.read_study(study)
    folder = out or Path("reports", study.stem)
    if dry_run:
        estimate = studies.dry_run(parsed, folder, workers=workers)
        if as_json:
            return print_json(estimate.to_dict())
        print_table(estimate.table, most=len(estimate.table))
        return print(estimate.summary)
    _require_writable(folder, figures, tables, study)
    results = studies.run_study(parsed, folder, workers=workers, scheduler=scheduler)
    _write_and_print(results, folder, figures, tables, as_json)
    return exit_with(results.status)


def report(
    results: Annotated[Path, Argument(help="A study's results.nc, or its folder.")],
    out: Annotated[Path | None, Option(help="The folder for the report.", show_default="beside the results")] = None,
    figures: o.Figures = None,
    tables: Tables = False,
    as_json: o.Json = False,
) -> None:
    """Redraw stored results without recomputing them, and export figures and tables."""
    from itercast.studies import open_results

    stored = open_results(results)
    _require_writable(out or stored.path.parent, figures, tables, stored.path)
    _write_and_print(stored, out, figures, tables, as_json)
    exit_with(stored.status)


def _require_writable(folder: Path, figures: str | None, tables: bool, source: Path) -> None:
    """Refuse, before the work starts, a report or a table that could not be written or would replace the source."""
    from itercast.data.places import require_file

    beside = folder.parent if folder.suffix == ".html" else folder
    files = [beside / "cells.csv", beside / "curves.csv"] if tables else []
    Output(False, folder, figures, [(file, CSV) for file in files], [source])
    for file in files:
        require_file(file, ours=True)


def _write_and_print(
    results: "StudyResults", folder: Path | None, figures: str | None, tables: bool, as_json: bool
) -> None:
    """Write the report of a study, and print its tally with the cells that need a look."""
    from itercast.reports import report_study

    page = report_study(results, folder, figures=figures, tables=tables)
    cells = results.cells.reset_index()
    if as_json:
        return print_json(
            {
                "status": results.status,
                "results": str(results.path),
                "report": str(page),
                "cells": cells.to_dict("records"),
            }
        )
    print(results)
    for cell in cells[~cells["status"].isin(["agrees", "simulated"])].head(10).itertuples():
        print(f"{results.name_of(cell.cell)}\n  {cell.status}: {cell.summary}")
    return print(f"Results: {results.path}\nReport: {page}")
