"""Regions from a stack: objects of a given diameter, cells between walls, and phases."""
