"""The vector layer: numba's flags and cache, and the CPU's vectors as a numba type."""
