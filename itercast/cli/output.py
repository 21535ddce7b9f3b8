"""What commands print and write."""

import json
import logging
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from itercast.progress import showing

if TYPE_CHECKING:
    from itercast.results import Result

CSV = ".csv", ".tsv"
_COLOURS = {"agrees": "blue", "disagrees": "red", "failed": "red", "inconclusive": "yellow"}


@contextmanager
def terminal() -> Iterator[None]:
    """Send the library's notices to standard error, and its progress too if that is a terminal."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("itercast").setLevel(logging.INFO)
    with showing(sys.stderr.isatty()):
        yield


@dataclass(frozen=True)
class Output:
    """Where a command's results go. Every place is checked on creation, before the work starts."""

    as_json: bool
    report: Path | None = None
    figures: str | None = None
    files: Sequence[tuple[Path | None, Sequence[str]]] = ()  # Each comes with its possible formats.
    inputs: Sequence[Path | None] = ()

    def __post_init__(self) -> None:
        from itercast.data.places import format_of, require_apart, require_file

        if self.figures and not self.report:
            raise ValueError("--figures needs --out, the folder to save them in")
        files = [(file, formats) for file, formats in self.files if file]
        outputs = [file for file, _ in files]
        if self.report:
            from itercast.reports.page import require_report
            from itercast.results.drawing import FORMATS
            from itercast.support.checks import one_of

            one_of("figure format", self.figures or "svg", FORMATS)
            outputs.append(require_report(self.report))
        if self.report and self.figures:
            outputs += outputs[-1].with_name("figures").glob(f"[0-9][0-9]-*.{self.figures}")
        require_apart(outputs, filter(None, self.inputs))
        for file, formats in files:
            format_of(file, formats)
            require_file(file)

    def finish(
        self, results: "Sequence[Result]", title: str, seed: int | None = None, data: dict[str, object] | None = None
    ) -> None:
        """Write the report, and print the results, or `data` for JSON.

        `seed` is one that the command drew itself, which the report adds to its command line.
        """
        page = None
        if self.report:
            from itercast.reports import save_figures, write_report

            command = shlex.join(["itercast", *sys.argv[1:], *(["--seed", str(seed)] if seed is not None else [])])
            page = write_report(results, self.report, title=title, command=command)
            if self.figures:
                save_figures(results, page.parent / "figures", self.figures)
        if self.as_json:
            print_json((data or results[0].to_dict()) | {"report": page and str(page)})
            return
        for result in results:
            _show(result, brief=len(results) > 1 and bool(result.status))
        if page:
            print(f"Report: {page}")


def _show(result: "Result", brief: bool) -> None:
    """Print a result. A brief one has only its title and summary."""
    status = (f"{result.status}: ", _COLOURS[result.status]) if result.status else ""
    Console(highlight=False).print(Text.assemble(status, (result.title, "bold")), soft_wrap=True)
    print(*(f"  {line}" for line in [result.summary, *([] if brief else result.notes)]), sep="\n")
    if result.table and not result.status:
        print_table(result.table)


def print_json(data: object) -> None:
    """Print the data as one line of strict JSON."""
    from itercast.results.result import plain

    print(json.dumps(plain(data), allow_nan=False))


def print_table(rows: Sequence[Mapping[str, object]], most: int = 24) -> None:
    """Print the first `most` rows as a table, and say how many are left out."""
    table = Table(box=None)
    for name, value in rows[0].items():
        table.add_column(Text(name), justify="left" if isinstance(value, str) else "right", overflow="fold")
    for row in rows[:most]:
        table.add_row(
            *(Text(f"{x:.5g}" if isinstance(x, float) else "–" if x is None else str(x)) for x in row.values())
        )
    Console(width=None if sys.stdout.isatty() else 200).print(table)
    if len(rows) > most:
        print(f"… and {len(rows) - most:,} more rows")
