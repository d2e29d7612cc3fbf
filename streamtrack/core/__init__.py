"""What every layer shares: boxes and grids, geometry, orientation, locations and progress."""
