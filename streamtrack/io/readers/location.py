"""Moved to `streamtrack.core.locations`."""

from streamtrack.core.locations import Location, reading

__all__ = ["Location", "reading"]
