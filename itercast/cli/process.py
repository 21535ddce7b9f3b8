"""The command as a process: its streams, its signals and its exit status."""

import codecs
import os
import signal
import sys
import traceback
import unicodedata
from collections.abc import Callable
from enum import IntEnum
from io import TextIOWrapper


class Exit(IntEnum):
    """The exit statuses of the commands."""

    DONE = 0
    DISAGREES = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    UNFINISHED = 4  # There was a crash, or a scheduler or worker was lost.
    CLOSED_PIPE = 141  # A shell reports SIGPIPE so.
    TERMINATED = 143


class Finished(Exception):
    """Carries a verdict's status past Typer, whose own failures also exit with 1."""

    def __init__(self, status: Exit) -> None:
        self.status = status


_SPELLINGS = {
    "−": "-", "–": "-", "⁻": "-", "≈": "~", "≤": "<=", "≥": ">=", "√": "sqrt ", "∞": "inf", "⟨": "<", "⟩": ">",
    "‖": "|", "★": "*", "×": "x", "·": "*", "±": "+/-", "’": "'", "“": '"', "”": '"', "ᵀ": "'", "\u0303": "~",
}  # fmt: skip


def exit_with(status: str | None) -> None:
    """End the command with the exit status of this verdict."""
    statuses = {"disagrees": Exit.DISAGREES, "inconclusive": Exit.INCONCLUSIVE, "failed": Exit.INCONCLUSIVE}
    raise Finished(statuses.get(status or "agrees", Exit.DONE))


def status_of(command: Callable[[], None]) -> int:
    """Run a command and return its exit status. If it fails, say why on standard error."""
    try:
        status = _status_unless_it_fails(command)
        sys.stdout.flush()
    except BrokenPipeError:
        status = Exit.CLOSED_PIPE
    except (ValueError, OSError, MemoryError) as error:
        print(f"itercast: {str(error) or 'out of memory'}", file=sys.stderr)
        return Exit.UNFINISHED if isinstance(error, ConnectionError) else Exit.BAD_INPUT
    except Exception:
        traceback.print_exc()
        print(
            "itercast: this is a fault in itercast, or in code given to --load, and no verdict was reached",
            file=sys.stderr,
        )
        return Exit.UNFINISHED
    return status


def take_over_process() -> None:
    """Print in any encoding, and on SIGTERM unwind, so that workers stop and drafts are deleted."""
    codecs.register_error("itercast-spell", _spell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="itercast-spell")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(Exit.TERMINATED))


def drop_unwritten_output() -> None:
    """Discard output that cannot be written, which Python would flush again at exit and then fail with."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _status_unless_it_fails(command: Callable[[], None]) -> int:
    """Run a command and return its exit status. Typer's own status of 1 must not pass for a disagreement."""
    try:
        command()
    except Finished as finished:
        return finished.status
    except SystemExit as stop:
        if stop.code != Exit.DISAGREES:
            return int(stop.code or 0)
        return Exit.CLOSED_PIPE if isinstance(stop.__context__, BrokenPipeError) else Exit.UNFINISHED
    return Exit.DONE


def _spell(error: UnicodeError) -> tuple[str, int]:
    """Spell in ASCII a character that the terminal lacks, such as σ as sigma. This is an error handler for codecs."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    name = unicodedata.name(character, "").replace("LAMDA", "LAMBDA")
    if name.startswith("GREEK"):
        return name.split()[-1].lower(), error.start + 1
    plain = _SPELLINGS.get(character) or unicodedata.normalize("NFKD", character).encode("ascii", "ignore").decode()
    return plain or character.encode("ascii", "backslashreplace").decode(), error.start + 1
