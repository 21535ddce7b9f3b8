"""Predict and tune any model's training from the logs of a few short runs."""

from pathlib import Path

from itercast.logs.log import Log
from itercast.logs.model import LogModel, fit_logs, read_model
from itercast.logs.reading import read_logs

__all__ = ["Log", "LogModel", "example_logs", "fit_logs", "read_logs", "read_model"]


def example_logs() -> Path:
    """Find the logs that the manual uses: three runs of 1,000 steps of a small language model, trained with AdamW.

    Returns their folder. The weight decay was 0.1, and examples/tune_from_logs.py made them.

    >>> [*read_logs(example_logs())]
    ['cosine', 'linear', 'wsd']
    """
    return Path(__file__).with_name("examples")
