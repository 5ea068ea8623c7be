"""The adaptive estimate of several variables: an average of normal mixtures."""
