"""Options that several commands share, and the model objects that they stand for."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

if TYPE_CHECKING:
    from itercast.model import Method, Problem, State


def count(text: str) -> int | float:
    """Reads 1e6 as well. The library says so if the number is not whole."""
    value = float(text)
    return int(value) if value.is_integer() else value


def counted(*names: str, help: str) -> Any:
    return Option(*names, help=help, parser=count, metavar="N")


def _use_plan(context: Context, path: Path | None) -> Path | None:
    """Make a saved plan's settings the defaults, so that other options still override them."""
    if path is not None:
        import numpy as np

        from itercast.tune import read_plan

        problem, method, start, steps = read_plan(path)
        lam = ",".join(map(str, np.ravel(vars(method).get("lam", [])))) or None
        chosen = {
            "method": method.name,
            "m": method.m,
            "lam": lam,
            "steps": steps,
            "start": str(start.coordinates)[1:-1],
        }
        context.default_map = vars(problem) | chosen
    return path


PlanFile = Annotated[
    Path | None, Option("--plan", help="Take the settings from a saved plan.", callback=_use_plan, is_eager=True)
]
D = Annotated[int, counted("--d", help="Dimension of μ.")]
DTilde = Annotated[int | None, counted(help="Dimension of ν, if not d.")]
Sigma = Annotated[float, Option(help="Standard deviation of the noise.")]
M = Annotated[int, counted("--m", help="Batch size.")]
Lam = Annotated[
    str | None,
    Option(help="Inverse step size λ, or one for each step with commas between.", show_default="d(1 + σ²)/m"),
]
MethodName = Annotated[str, Option("--method", help="prox_linear, sgd or alt_min.")]
Start = Annotated[str, Option("--start", "--overlap", help="One overlap with the truth, or α,β,α̃,β̃.")]
Steps = Annotated[int, counted(help="Number of steps.")]
Seed = Annotated[int | None, Option("--seed", "--rng", help="Repeats a result.", show_default="fresh")]
Workers = Annotated[int | None, Option(help="Cores to use. Results do not depend on it.", show_default="all")]
Engine = Annotated[str, Option(help="auto, dense (the real iteration) or reduced (the same law, at any d).")]
DesignName = Annotated[str, Option("--design", help="Law of the data: gaussian, rademacher, student or correlated.")]
Decimal = Annotated[str | None, Option(help="A table's decimal mark, . or ,", show_default="detected")]
Encoding = Annotated[str, Option(help="A table's text encoding.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
Csv = Annotated[Path | None, Option(help="Write the curves to this CSV file.")]
Out = Annotated[Path | None, Option(help="Write an HTML report, index.html, to this folder.")]
Figures = Annotated[str | None, Option(help="Also save each figure beside the report: pdf, svg or png.")]


def numbers(name: str, text: str) -> list[float]:
    try:
        values = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        values = []
    if not values:
        raise ValueError(f"--{name} takes numbers with commas between them, got {text!r}")
    return values


def state(text: str) -> "State":
    from itercast.model import State

    return State.of(numbers("start", text))


def setting(
    d: int, d_tilde: int | None, sigma: float, method: str, m: int, lam: str | None, start: str
) -> "tuple[Problem, Method, State]":
    from itercast.model import Problem, method_named

    problem, kind = Problem(d, sigma, d_tilde), method_named(method)
    if lam is None:
        return problem, kind.usual(problem, m), state(start)
    if not kind.has_lam:
        raise ValueError(f"{kind.title} takes no --lam")
    values = numbers("lam", lam)
    return problem, kind.of(m, values[0] if len(values) == 1 else values), state(start)
