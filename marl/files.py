"""Writing a file so that a crash or a full disk leaves the old content or the new, never a mix."""

import os
from pathlib import Path


def write_atomic(path: Path, content: bytes | str, *, private: bool = False) -> None:
    """Replace `path` durably. Text goes out as UTF-8; a `private` file is its owner's alone."""
    # One name per target, so that killed writers leave at most one stray file behind.
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    mode = 0o600 if private else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # the new name is durable only once its folder is
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
