"""The built-in claims."""

from itercast.validate.definitions import convergence, eigenvectors, fluctuations, models, tracking

MODULES = tracking, models, fluctuations, convergence, eigenvectors  # in the report's order
