"""The error that stops a command or a server before its work begins."""


class SetupError(Exception):
    """Something cannot start. The message is one line that names the cause."""
