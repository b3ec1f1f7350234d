"""Types of key that several tables share. Arrays are checked once their sizes are known."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

MAX_AGENTS = 200_000
MAX_STEPS = 10**12

_NUMBER = {"type": "number"}
_LIST = {"type": "array", "items": _NUMBER}
_ROWS = {"type": "array", "items": _LIST}
_FILE = {"type": "string"}


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_lower)
Name = Annotated[str, Field(min_length=1, max_length=200)]
Index = Annotated[int, Field(ge=0, le=2**31)]
# One number for all, or a list. From Python, arrays do as well.
Numbers = Annotated[Any, WithJsonSchema({"anyOf": [_NUMBER, _LIST]})]
Matrix = Annotated[Any, WithJsonSchema({"anyOf": [_NUMBER, _LIST, _ROWS]})]
# The same, or "FILE" or "FILE:NAME".
StoredMatrix = Annotated[Any, WithJsonSchema({"anyOf": [_NUMBER, _LIST, _ROWS, _FILE]})]
