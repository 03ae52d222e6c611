"""Statistics: medians and quantiles, covariance, counts, and the calculus of sampled values."""
