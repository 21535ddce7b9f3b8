"""Results in, HTML and figures out."""

from itercast.reports.drawing import plot, save_figures
from itercast.reports.page import require_report, write_report
from itercast.reports.study import report_study

__all__ = ["plot", "report_study", "require_report", "save_figures", "write_report"]
