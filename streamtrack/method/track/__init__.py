"""Sharp and Hancock's tracker: the evidential field, relaxation, and the sweep that carries labels forward."""
