"""Measure a stack's noise, scale and edge levels once, on a bounded sample."""
