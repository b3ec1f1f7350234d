"""The two ways in which a command fails."""


class InputError(ValueError):
    """Bad input: exit status 2. The message names the file, the key and the cause."""


class RunError(RuntimeError):
    """A run that started and failed, for instance by diverging: exit status 1."""
