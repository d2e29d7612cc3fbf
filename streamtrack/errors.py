"""Errors that a user can act on. The CLI prints them as one line, without a traceback."""


class StreamtrackError(Exception):
    """A job could not be done. The message names the cause and the fix."""


class InputError(StreamtrackError, ValueError):
    """A file, array or option cannot be used as given."""
