"""Writing a file for the user to edit, never over one that they may have edited."""

from pathlib import Path

from marl.errors import InputError


def write_new(path: Path, text: str) -> None:
    """Create `path`, unless it holds this very text already."""
    content = text.encode()
    try:
        if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError as error:
        raise InputError(f"{error.filename}: exists already; give another name") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
