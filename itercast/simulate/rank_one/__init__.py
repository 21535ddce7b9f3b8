"""A fast path for rank-one sensing on standard normal features, drawn exactly as a Markov chain of four numbers.

It has the law of the general sampler in `chains`, and the tests check it against that and against the dense
engine. docs/mathematics.md has the symbols.
"""
