"""Leaves, branches, light and blur. One copy serves the sample, the stress tests and training."""
