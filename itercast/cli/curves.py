"""The commands that give curves."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from itercast.cli import options as o
from itercast.cli.output import CSV, Output, print_json, print_table
from itercast.cli.settings import SettingOptions, with_options

if TYPE_CHECKING:
    import xarray as xr


@with_options
def predict(
    given: SettingOptions,
    band: Annotated[float | None, Option(help="Add a band that holds this share of runs, such as 0.9.")] = None,
    csv: o.Csv = None,
    as_json: o.Json = False,
) -> None:
    """Predict what runs of a method will do, from its theory."""
    from itercast import predictions
    from itercast.results.curves import names_in, split_arrays

    Output(as_json, files=[(csv, CSV)], inputs=given.files)
    setting = given.setting()
    _require_room(setting.steps * (17 if band else 6), csv, as_json)
    theory = predictions.predict(*setting, band=band)
    _write_requested(theory, csv, as_json)
    if not as_json:
        print(setting)
        objective = setting.problem.objective.name
        theory = split_arrays(theory)
        _print_steps(theory[[name for name in theory if str(name).startswith(objective) or name in names_in(theory)]])
        print("This setting lies in the proven range." if theory["in_proven_range"] else theory.attrs.get("notes", ""))
        if band:
            print(f"The band comes from {theory.attrs['band_source']}.")
        if theory["diverged"]:
            print("The prediction diverges.")


@with_options
def simulate(
    given: SettingOptions,
    trials: Annotated[int, o.counted(help="Number of independent runs.")] = 100,
    engine: o.Engine = "auto",
    design: o.DesignName = "gaussian",
    shuffle: o.Shuffle = False,
    seed: o.Seed = None,
    workers: o.Workers = None,
    csv: o.Csv = None,
    as_json: o.Json = False,
) -> None:
    """Run independent trials of the method."""
    from itercast import simulate as library
    from itercast.results.curves import summary_of

    Output(as_json, files=[(csv, CSV)], inputs=given.files)
    setting = given.setting()
    _require_room(5.0 * trials * (setting.steps + 1), csv, as_json)
    runs = library.simulate(
        *setting, trials=trials, rng=seed, workers=workers, engine=engine, design=design, shuffle=shuffle
    )
    _write_requested(runs, csv, as_json)
    if not as_json:
        objective = setting.problem.objective
        print(f"{setting}, seed {json.loads(runs.attrs['settings'])['seed']}")
        print(
            f"The {objective.label} over {trials:,} trials on the {runs.engine} engine, of which "
            f"{int(runs['diverged'].sum()):,} diverged:"
        )
        _print_steps(summary_of(_few_steps(runs))[objective.name].to_dataset("statistic"))


def _require_room(numbers: float, csv: Path | None, as_json: bool) -> None:
    """Refuse, before the work starts, to write more numbers as JSON or as a table than memory allows."""
    from itercast.results.result import require_room_for_json
    from itercast.support.checks import require_memory

    if as_json:
        require_room_for_json(numbers)
    if csv:
        require_memory(5.0 * numbers, f"{numbers:,.0f} numbers as a table", "ask for fewer")


def _write_requested(curves: "xr.Dataset", csv: Path | None, as_json: bool) -> None:
    """Write the curves to the CSV file and print them as JSON, as far as the user has asked for each."""
    from itercast.data.writing import write_csv
    from itercast.results.curves import split_arrays

    if csv:
        write_csv(split_arrays(curves).to_dataframe().reset_index(), csv)
    if as_json:
        print_json(
            curves.attrs
            | {"settings": json.loads(curves.attrs["settings"])}
            | {name: x.values for name, x in curves.variables.items()}
        )


def _few_steps(curves: "xr.Dataset") -> "xr.Dataset":
    """Return the curves at each tenth of the run."""
    last = curves.sizes["step"] - 1
    return curves.isel(step=sorted({round(last * tenth / 10) for tenth in range(11)}))


def _print_steps(curves: "xr.Dataset") -> None:
    """Print the curves as a table, at each tenth of the run."""
    frame = _few_steps(curves)[[name for name in curves if curves[name].dims]].to_dataframe()
    print_table(frame.reset_index().to_dict("records"))
