"""The command line: arguments in, one library call, print. Commands import what they need, so --help is instant."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from itercast.cli import checking, curves, fitting, learning, logs, sweeps, tuning
from itercast.cli.output import terminal
from itercast.cli.process import drop_unwritten_output, status_of, take_over_process

app = typer.Typer(
    help="Predict what a stochastic algorithm will do, check it against real runs, and tune from it.",
    epilog="Exit status: 0 done or agrees, 1 disagrees, 2 bad input, 3 inconclusive, 4 unfinished.",
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    checking.verify,
    curves.predict,
    curves.simulate,
    checking.compare,
    checking.check,
    tuning.tune,
    tuning.train,
    tuning.methods,
    fitting.fit,
    fitting.apply,
    learning.eigen,
    sweeps.run,
    sweeps.report,
):
    if on_logs := logs.COMMANDS.get(command.__name__):
        app.command(cls=logs.CommandWithLogs)(logs.or_with_logs(command, on_logs))
    else:
        app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"itercast {version('itercast')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    with terminal():
        sys.exit(int(status_of(app)))


def program() -> None:
    """`main` as a whole process. Collecting garbage during imports and at exit would slow short commands."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    take_over_process()
    try:
        main()
    finally:
        drop_unwritten_output()
