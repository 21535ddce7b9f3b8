"""The command for a user's own data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from itercast.cli import options as o
from itercast.cli.output import CSV, Output


def fit(
    data: Annotated[Path, Argument(help="A CSV or TSV table, a .npz file, or a folder of .npy files.")],
    x: Annotated[str, Option("--x", help="The columns of X: a prefix, names with commas, or a pattern with *.")] = "x",
    z: Annotated[str, Option("--z", help="The columns of Z, in the same way.")] = "z",
    y: Annotated[str, Option("--y", help="The column to explain.")] = "y",
    decimal: o.Decimal = None,
    encoding: o.Encoding = "utf-8-sig",
    m: Annotated[int | None, o.counted("--m", help="Fix the batch size.")] = None,
    lam: Annotated[float | None, Option(help="Fix λ, for whitened rows and a signal of norm 1.")] = None,
    sigma: Annotated[float | None, Option(help="Fix the noise's standard deviation, in the units of y.")] = None,
    seed: Annotated[int, Option("--seed", "--rng", help="Sets the order of the rows.")] = 0,
    save: Annotated[Path | None, Option(help="Write the coefficients to this .csv or .npz file.")] = None,
    out: o.Out = None,
    figures: o.Figures = None,
    as_json: o.Json = False,
) -> None:
    """Fit y ≈ ⟨x, μ⟩⟨z, ν⟩ to your own data, with no hyperparameter needed."""
    from itercast import fit as library
    from itercast.data import read_samples

    output = Output(as_json, out, figures, [(save, [*CSV, ".npz"])], [data])
    samples = read_samples(data, x=x, z=z, y=y, decimal=decimal, encoding=encoding)
    result = library.fit(*samples, m=m, lam=lam, sigma=sigma, rng=seed)
    if save:
        result.save(save)
    output.finish([result], f"A rank-one fit to {data.name}")
