"""Choose learning rate schedules, batch sizes and other settings, from a theory or from runs."""

from itercast.tune.cost import measure_cost
from itercast.tune.methods import compare_methods
from itercast.tune.plan import Plan, read_plan
from itercast.tune.planner import tune

__all__ = ["Plan", "compare_methods", "measure_cost", "read_plan", "tune"]
