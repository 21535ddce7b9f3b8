"""A fast path for rank-one sensing on standard normal features, whose state is the four numbers α, β, α̃ and β̃.

It gives the curves of the general recursion in `projections`, many times more quickly, and adds the runs' scatter by
formula. docs/mathematics.md has the symbols, and tests/models/test_spectra.py checks it against the general code.
"""
