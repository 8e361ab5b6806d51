"""Errors that the user can correct. Each message names the cause and the fix."""


class UserError(ValueError):
    """Base of the errors that the command prints as one plain message, with exit code 2."""


class SettingsError(UserError):
    """A setting is out of range, or two of them conflict."""


class InputError(UserError):
    """A file, table or tick cannot be understood."""


class CheckpointError(UserError):
    """A checkpoint cannot be written or read."""


class ClusterError(UserError):
    """A Dask cluster cannot be reached, or cannot do the work."""
