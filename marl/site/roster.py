"""The agents of a large site without their addresses, packed into a few bytes each.

A method is set up for the whole team, so every host needs them. They are stored by column, and
neighbours as distances along the list, since zones are mostly alike and then compress well.
"""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from marl.errors import InputError

ROSTER_FILE = "team.json.xz"


def pack(agents: Sequence[Mapping[str, Any]], left_out: Collection[str]) -> bytes:
    """The `[[agent]]` tables, less some keys."""
    import lzma

    columns = {key: [agent[key] for agent in agents] for key in agents[0] if key not in left_out}
    columns["peers"] = [[j - i for j in peers] for i, peers in enumerate(columns["peers"])]
    return lzma.compress(json.dumps(columns, separators=(",", ":")).encode())


def checksum(packed: bytes) -> str:
    return hashlib.sha256(packed).hexdigest()


def unpack(path: Path, expected: object) -> list[dict[str, Any]]:
    """What `pack` was given. The file must have the `expected` checksum."""
    import lzma

    try:
        packed = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    if checksum(packed) != expected:
        raise InputError(f"{path}: is damaged, or from another bundle; copy the whole bundle again")
    columns = json.loads(lzma.decompress(packed))
    columns["peers"] = [[j + i for j in peers] for i, peers in enumerate(columns["peers"])]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
