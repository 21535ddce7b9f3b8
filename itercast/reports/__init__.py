"""Results in, HTML and figures out."""

from itercast.reports.drawing import plot, save_figures
from itercast.reports.page import require_report, write_report

__all__ = ["plot", "require_report", "save_figures", "write_report"]
