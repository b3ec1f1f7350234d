"""Types of key that several tables share. Arrays are checked once their sizes are known."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

MAX_AGENTS = 200_000
MAX_STEPS = 10**12

_NUMBER = {"type": "number"}
_LIST = {"type": "array", "items": _NUMBER}
_ROWS = {"type": "array", "items": _LIST}
_FILE = {"type": "string"}


def _not_extreme(value: float) -> float:
    if value and not 1e-30 <= abs(value) <= 1e30:
        raise ValueError(f"{value:g} is beyond the limits, which are 1e-30 and 1e30 in size")
    return value


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Name = Annotated[str, Field(min_length=1, max_length=200)]
Positive = Annotated[float, Field(gt=0), AfterValidator(_not_extreme)]
NonNegative = Annotated[float, Field(ge=0), AfterValidator(_not_extreme)]
Real = Annotated[float, AfterValidator(_not_extreme)]
Index = Annotated[int, Field(ge=0, le=2**31)]
# One number for all, or a list. From Python, arrays do as well.
Numbers = Annotated[Any, WithJsonSchema({"anyOf": [_NUMBER, _LIST]})]
Matrix = Annotated[Any, WithJsonSchema({"anyOf": [_NUMBER, _LIST, _ROWS]})]
# The same, or "FILE" or "FILE:NAME".
StoredMatrix = Annotated[Any, WithJsonSchema({"anyOf": [_NUMBER, _LIST, _ROWS, _FILE]})]
