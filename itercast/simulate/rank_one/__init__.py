"""Rank-one sensing on white features, drawn exactly as a Markov chain of four numbers."""
