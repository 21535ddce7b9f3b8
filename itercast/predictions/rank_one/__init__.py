"""Rank-one sensing on white features, whose state is four numbers."""
