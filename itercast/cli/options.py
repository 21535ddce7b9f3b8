"""Options that several commands share."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from typer import Option


def count(text: str) -> int | float:
    """Read a count, which may be written like 1e6. The library refuses a number that is not whole."""
    value = float(text)
    return int(value) if value.is_integer() else value


def counted(*names: str, help: str) -> Any:
    """Declare an option that takes a count."""
    return Option(*names, help=help, parser=count, metavar="N")


def _run_files(files: list[Path] | None) -> list[Path]:
    """Run the files that --load names. Worker processes cannot import them, so their classes are pickled whole."""
    for file in files or []:
        module = ModuleType(f"itercast_loaded_{file.stem}")
        module.__file__ = str(file.resolve())
        sys.modules[module.__name__] = module
        sys.path.insert(0, str(file.resolve().parent))
        try:
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
        except Exception as error:
            raise ValueError(f"cannot load {file}: {type(error).__name__}: {error}") from None
        from cloudpickle import register_pickle_by_value

        register_pickle_by_value(module)
    return files or []


Load = Annotated[
    list[Path] | None,
    Option(
        help="Run this Python file first, for its problems, methods and claims.", callback=_run_files, is_eager=True
    ),
]
Seed = Annotated[int | None, Option("--seed", "--rng", help="Repeats a result.", show_default="fresh")]
Workers = Annotated[int | None, Option(help="Cores to use. Results do not depend on it.", show_default="all")]
Engine = Annotated[str, Option(help="auto, dense (the real iteration) or reduced (the same law, at any d).")]
DesignName = Annotated[str, Option("--design", help="Law of the data: gaussian, rademacher, student or correlated.")]
Shuffle = Annotated[bool, Option("--shuffle", help="Go through real rows in shuffled epochs.")]
Decimal = Annotated[str | None, Option(help="A table's decimal mark, . or ,", show_default="detected")]
Encoding = Annotated[str, Option(help="A table's text encoding.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
Csv = Annotated[Path | None, Option(help="Write the curves to this CSV file.")]
Out = Annotated[Path | None, Option(help="Write an HTML report, index.html, to this folder.")]
Figures = Annotated[str | None, Option(help="Also save each figure beside the report: pdf, svg or png.")]


def numbers(name: str, text: str) -> list[float]:
    """Read an option's list of numbers, which have commas or spaces between them."""
    try:
        values = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        values = []
    if not values:
        raise ValueError(f"--{name} takes numbers with commas between them, got {text!r}")
    return values
