"""Advice that the errors of bandwidth selection share."""

from bandwise._errors import Parameter

# It names `kde`, because `select` and `fit_density` raise the same errors and take no bandwidth.
GIVE_BANDWIDTH = Parameter("bandwidth", text="bw.kde(x, bandwidth=h)")
