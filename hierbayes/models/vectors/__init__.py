"""The `gaussian` builder: a data vector, its mean and its covariance."""
