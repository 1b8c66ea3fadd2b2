"""What goes wrong when reading a run."""


class SourceError(Exception):
    """Input that cannot be used. The message names the file, the line and the cause.

    It never quotes the line, which may hold a prompt.
    """
