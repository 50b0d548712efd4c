"""The error that the command line shows without a traceback."""


class UserError(Exception):
    """Something that the user can put right. The message is one line that says what and how."""
