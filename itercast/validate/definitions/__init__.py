"""The built-in claims."""

from itercast.validate.definitions import convergence, eigenvectors, fluctuations, models, reuse, tracking

MODULES = tracking, models, reuse, fluctuations, convergence, eigenvectors  # The report lists them in this order.
