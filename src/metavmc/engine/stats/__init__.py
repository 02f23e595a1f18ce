"""Means, error bars, autocorrelation times and R-hat, for every kind of job."""
