"""Readers, the result store and exporters."""
