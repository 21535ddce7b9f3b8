"""The built-in claims."""

from itercast.validate.definitions import convergence, eigenvectors, fluctuations, tracking

MODULES = tracking, fluctuations, convergence, eigenvectors  # in the report's order
