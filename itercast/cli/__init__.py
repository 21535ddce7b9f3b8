"""The command line: arguments in, one library call, print. Commands import what they need, so --help is instant."""

import atexit
import gc
import sys

import typer

from itercast.cli import checking, curves, fitting, learning, sweeps, tuning
from itercast.cli.output import BAD_INPUT, terminal

app = typer.Typer(
    help="Predict what a stochastic algorithm will do, check it against real runs, and tune from it.",
    epilog="Exit status: 0 done or agrees, 1 disagrees, 2 bad input, 3 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    checking.verify,
    curves.predict,
    curves.simulate,
    checking.compare,
    tuning.tune,
    tuning.methods,
    fitting.fit,
    learning.eigen,
    sweeps.run,
    sweeps.report,
):
    app.command()(command)


def main() -> None:
    try:
        with terminal():
            app()
    except (ValueError, OSError, MemoryError) as error:
        print(f"itercast: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(BAD_INPUT)


def program() -> None:
    """`main` as a whole process. Collecting garbage during imports and at exit would slow short commands."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    main()
