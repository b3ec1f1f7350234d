"""A table checked against its model, with one message that names the key and the cause."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from plant_adapters.files.text import printable

M = TypeVar("M", bound=BaseModel)
Place = tuple[str | int, ...]


class KeyProblem(ValueError):
    """What is wrong with the value at `place`."""

    def __init__(self, place: Place, cause: str) -> None:
        # As users write it: `plant.dt_s`, or `agent[1].Q` for a top-level list of tables.
        if place[:1] == ("plant",) and place[1:2] in (("agent",), ("zone",), ("objective",)):
            place = place[1:]
        parts = (f"[{part}]" if isinstance(part, int) else f".{part!s:.100}" for part in place)
        super().__init__(f"{printable(''.join(parts).lstrip('.'))}: {cause}" if place else cause)


def spelled(key: Any, known: Collection[str]) -> Any:
    """`key` as `known` spells it, if only letter case, hyphens or spaces set them apart."""
    if key in known or not isinstance(key, str):
        return key
    same = [name for name in known if _folded(name) == _folded(key)]
    return same[0] if len(same) == 1 else key


def respelled(table: Any, known: Collection[str], place: Place) -> dict[str, Any]:
    """A copy of `table` with its keys `spelled`."""
    if not isinstance(table, Mapping):
        raise KeyProblem(place, f"must be a table of keys, not {_shown(table)}")
    tidy: dict[str, Any] = {}
    for key, value in table.items():
        name = spelled(key, known)
        if name in tidy:
            raise KeyProblem((*place, name), "is given twice")
        tidy[name] = value
    return tidy


def suggestion(word: Any, known: Collection[str]) -> str:
    """The end of a message about an unknown `word`: the likeliest meaning, or else every choice."""
    folded, names = _folded(str(word))[:100], {_folded(name): name for name in known}
    # Keys end in their units, which are easily left off.
    close = [name for name in names if name.startswith(f"{folded}_")]
    close = close or difflib.get_close_matches(folded, names, 1, 0.65)
    if close:
        return f"did you mean {names[close[0]]!r}?"
    listed = ", ".join(list(known)[:40]) + (", …" if len(known) > 40 else "")
    return f"choose from {listed}" if known else "none are taken here"


def validated(model: type[M], table: Any, place: Place) -> M:
    """`table` as a `model`, or `KeyProblem`."""
    if isinstance(table, model):
        return table
    hints: dict[Place, str] = {}
    tidy = _tidied(model, table, (), place, hints)
    try:
        return model.model_validate(tidy)
    except ValidationError as error:
        found = [(_place(details, tidy), details) for details in error.errors()]
    # A mistyped key is also a missing one, so it goes first.
    first, _ = max(found, key=lambda pair: pair[1]["type"] == "extra_forbidden")
    # Each branch of a union complains, and the one that got furthest is the one that was meant.
    inner, details = max(
        (pair for pair in found if pair[0][: len(first)] == first),
        key=lambda pair: (len(pair[0]), not pair[1]["type"].endswith("_type")),
    )
    raise KeyProblem((*place, *inner), _cause(details, hints.get(inner)))


def _folded(key: str) -> str:
    return key.strip().lower().replace("-", "_").replace(" ", "_")


def _options(annotation: Any) -> Iterator[Any]:
    """The types that a field, or each item of it, may have."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _options(arguments[0])
    elif origin in (Union, UnionType, list, tuple, Sequence):
        for argument in arguments:
            yield from _options(argument)
    elif annotation not in (NoneType, ...):
        yield annotation


def _tidied(
    model: type[BaseModel], table: Any, inner: Place, outer: Place, hints: dict[Place, str]
) -> dict[str, Any]:
    """`table` with keys respelled throughout, noting in `hints` what unknown ones may mean."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    tidy = respelled(table, fields, (*outer, *inner))
    for key, value in tidy.items():
        here = (*inner, key)
        if key not in fields:
            hints[here] = suggestion(key, fields)
        elif isinstance(value, bool | Mapping | list):
            options = set(_options(fields[key].annotation))
            items = value if isinstance(value, list) else [value]
            # pydantic would read true as 1.
            if options <= {int, float} and any(isinstance(item, bool) for item in items):
                raise KeyProblem((*outer, *here), "must be a number, not true or false")
            nested = options.pop() if len(options) == 1 else None
            if isinstance(nested, type) and issubclass(nested, BaseModel):
                tidy[key] = _tidied_tables(nested, value, here, outer, hints)
    return tidy


def _tidied_tables(
    model: type[BaseModel], value: Any, inner: Place, outer: Place, hints: dict[Place, str]
) -> Any:
    if isinstance(value, list):
        return [_tidied_tables(model, v, (*inner, k), outer, hints) for k, v in enumerate(value)]
    return _tidied(model, value, inner, outer, hints) if isinstance(value, Mapping) else value


def _place(error: ErrorDetails, value: Any) -> Place:
    """Where an error is in the data, without the names that pydantic gives a union's branches."""
    place: list[str | int] = []
    for part in error["loc"]:
        if isinstance(value, Mapping) and (part in value or error["type"] == "missing"):
            value = value.get(part)
        elif isinstance(value, list | tuple) and isinstance(part, int) and part < len(value):
            value = value[part]
        else:
            continue
        place.append(part)
    return tuple(place)


def _cause(error: ErrorDetails, hint: str | None) -> str:
    kind, given = error["type"], error["input"]
    if kind == "extra_forbidden":
        return f"unknown key; {hint}" if hint else "unknown key"
    if kind == "missing":
        return "is missing" if isinstance(given, Mapping) else f"{_shown(given)} is too short"
    if kind in ("value_error", "assertion_error"):
        return str(error["ctx"]["error"])
    if kind in ("list_type", "tuple_type") and isinstance(given, Mapping):
        return "must be a list of tables; write its heading in double brackets, [[like this]]"
    if kind == "model_type":
        return f"must be a table of keys, not {_shown(given)}"
    message = error["msg"].removeprefix("Input ").split(", unable to parse")[0]
    message = message.replace(" after validation", "").replace("valid tuple", "list")
    message = message[0].lower() + message[1:]
    return message if ", not " in message else f"{message}, not {_shown(given)}"


def _shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 40 else f"{text[:39]}…"
