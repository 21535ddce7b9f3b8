"""Turn results into HTML reports and into figures."""

from itercast.reports.figure_files import save_figures
from itercast.reports.page import write_report
from itercast.reports.plotting import plot
from itercast.reports.study import report_study

__all__ = ["plot", "report_study", "save_figures", "write_report"]
