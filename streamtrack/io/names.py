"""Locations as they may be shown and stored."""

import re


def display_name(url: str) -> str:
    """A URL without its user info and query string, which can hold credentials."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url)
