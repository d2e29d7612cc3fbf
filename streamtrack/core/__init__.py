"""What every layer shares: boxes and grids, geometry, orientation."""
