"""The dock and its three tabs."""
