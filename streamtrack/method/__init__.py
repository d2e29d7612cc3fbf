"""The tracker itself. It knows arrays only: no dask, zarr or paths."""
