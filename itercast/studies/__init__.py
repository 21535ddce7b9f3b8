"""Run a grid of settings from a file. Its results are stored, it can be resumed, and it can use a cluster."""

from itercast.studies.results import StudyResults, open_results
from itercast.studies.runner import dry_run, run_study
from itercast.studies.study import Study, read_study

__all__ = ["Study", "StudyResults", "dry_run", "open_results", "read_study", "run_study"]
