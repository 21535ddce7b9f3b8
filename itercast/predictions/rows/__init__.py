"""Least squares on real rows: the mean and the covariance of the error, with every mean taken over the rows."""
