"""The command for online eigenvector learning."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from itercast.cli import options as o
from itercast.cli.output import CSV, Output


def eigen(
    data: Annotated[Path | None, Argument(help="A table, .npy or .npz whose rows x give the rewards xxᵀ.")] = None,
    learners: Annotated[
        str | None, Option(help="With commas: mmwu, ftcl, sketch, ftpl, oja, leader.", show_default="all")
    ] = None,
    rounds: Annotated[int | None, o.counted(help="Rounds to play: by default all of the data, or 2,000.")] = None,
    epsilon: Annotated[float, Option(help="The average regret to time.")] = 0.05,
    stream: Annotated[
        str, Option(help="Without data: spiked, alternating, projectors, adaptive or matchings.")
    ] = "spiked",
    d: Annotated[int, o.counted("--d", help="Without data: the dimension.")] = 32,
    columns: Annotated[
        str | None, Option(help="A prefix, names with commas, or a pattern.", show_default="all with numbers")
    ] = None,
    header: Annotated[bool | None, Option(help="Whether a first row of numbers holds the names.")] = None,
    centre: Annotated[bool, Option(help="Subtract the mean row.")] = True,
    unit_rows: Annotated[bool, Option("--unit-rows", help="Give every row length 1.")] = False,
    decimal: o.Decimal = None,
    encoding: o.Encoding = "utf-8-sig",
    seed: o.Seed = None,
    save: Annotated[
        Path | None, Option(help="The CSV file for the learned vectors.", show_default="OUT/learned-vectors.csv")
    ] = None,
    out: Annotated[Path, Option(help="Write an HTML report, index.html, to this folder.")] = Path("reports/eigen"),
    figures: o.Figures = None,
    as_json: o.Json = False,
) -> None:
    """Run the online eigenvector learners on your rows or on a built-in stream."""
    from itercast.data import read_rows
    from itercast.data.places import require_file
    from itercast.data.writing import write_csv
    from itercast.results.result import require_room_for_json
    from itercast.simulate.streams import STREAMS, DataRows
    from itercast.support.checks import choose
    from itercast.validate.learners import compare_learners

    target = save or (out.parent if out.suffix == ".html" else out) / "learned-vectors.csv"
    output = Output(as_json, out, figures, [(target, CSV)], [data])
    require_file(target, ours=not save)
    if data is None:
        rewards = choose("stream", stream, STREAMS)(d)
        names = None
    else:
        rows, names = read_rows(data, columns=columns, header=header, decimal=decimal, encoding=encoding)
        rewards = DataRows(rows, centre=centre, unit_rows=unit_rows)
    if as_json:
        require_room_for_json(7 * rewards.d)
    chosen = learners.replace(",", " ").split() if learners else None
    standings = compare_learners(rewards, rounds, learners=chosen, epsilon=epsilon, rng=seed)
    write_csv(standings.frame(names), target, ours=not save)
    output.finish(
        [standings],
        f"Learning from {data.name if data else rewards}",
        standings.settings["seed"] if seed is None else None,
    )
    if not as_json:
        print(f"Vectors: {target}")
