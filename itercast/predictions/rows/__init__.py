"""The theory of least squares on a user's table, which follows the mean and the covariance of the error."""
