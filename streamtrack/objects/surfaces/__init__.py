"""Tracked surfaces: linking contour points into them, and rebuilding their shapes."""
