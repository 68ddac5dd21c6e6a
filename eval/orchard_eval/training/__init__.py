"""One training path for every variant. `run.train` is the way in."""
