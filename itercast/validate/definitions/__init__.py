"""The built-in claims."""

from itercast.validate.definitions import adaptive, convergence, eigenvectors, fluctuations, models, reuse, tracking

# The report lists them in this order.
MODULES = tracking, models, reuse, adaptive, fluctuations, convergence, eigenvectors
