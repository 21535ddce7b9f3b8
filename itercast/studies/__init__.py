"""Grids of settings from a file: stored, resumable, and on a cluster if you have one."""

from itercast.studies.results import StudyResults, open_results
from itercast.studies.runner import dry_run, run_study
from itercast.studies.study import Study, read_study

__all__ = ["Study", "StudyResults", "dry_run", "open_results", "read_study", "run_study"]
