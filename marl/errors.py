"""The two ways in which a command fails."""

from typing import Any


class InputError(ValueError):
    """Bad input: exit status 2. The message names the file, the key and the cause."""


class UntrustedCode(InputError):
    """A scenario that was only to be read names code, which would have to run."""


class RunError(RuntimeError):
    """A run that started and failed, for instance by diverging: exit status 1."""

    last_good: Any = None  # a `Result` with the run's last good policy, if it got to have one
