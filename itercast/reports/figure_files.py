"""Save the figures of results as files."""

import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from itercast.data.writing import replacing
from itercast.results import Result
from itercast.results.drawing import FORMATS, render
from itercast.support.checks import one_of


def save_figures(results: Result | Iterable[Result], folder: str | PathLike[str], format: str = "pdf") -> list[Path]:
    """Write each figure of the results to a file of its own.

    results: verdicts, plans or fits.
    folder: where to put the files.
    format: "pdf", "svg" or "png".

    Returns the files.

    >>> from itercast.results import Panel, Series
    >>> line = Panel("a line", "x", "y", [Series("line", "", [0, 1], [0, 1])])
    >>> save_figures(Result(title="Note", summary="", figures=[line]), "figures")[0].name
    '01-note-1.pdf'
    """
    one_of("format", format, FORMATS)
    paths = []
    for i, result in enumerate([results] if isinstance(results, Result) else results, 1):
        name = re.sub(r"[^a-z0-9]+", "-", result.title.lower())[:60].strip("-")
        for j, panel in enumerate(result.panels, 1):
            paths.append(Path(folder, f"{i:02}-{name}-{j}.{format}"))
            with replacing(paths[-1], ours=True) as draft:
                draft.write_bytes(render(panel, format))
    return paths
