"""The adaptive estimate of one variable: an average of penalized splines for the log density."""
