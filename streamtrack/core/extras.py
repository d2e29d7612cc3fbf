"""Imports of optional libraries."""

import importlib
from types import ModuleType

from streamtrack.errors import StreamtrackError


def missing_extra(what: str, extra: str) -> StreamtrackError:
    """The error for a library that is absent, with the command that installs it."""
    return StreamtrackError(f'this needs {what}; run pip install ".[{extra}]" in a clone of streamtrack')


def require(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module, extra) from error
