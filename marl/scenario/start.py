"""An earlier run's policy as the point from which a new run starts."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from marl.scenario.validation import suggestion
from plant_adapters.interface import ZoneSpec

RESULT_FILE = "result.json"
RESULT_VERSION = 2
_MAX_BYTES = 2**28


def read_result(path: Path) -> dict[str, Any]:
    """The content of a result.json, given the file or its folder, or `ValueError`."""
    path = path / RESULT_FILE if path.is_dir() else path
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {_MAX_BYTES // 2**20} MB")
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    agents = content.get("agents") if isinstance(content, dict) else None
    if not isinstance(agents, list) or not all(
        isinstance(agent, dict) and {"name", "gain", "bias"} <= agent.keys() for agent in agents
    ):
        raise ValueError(f"{path} is no result: it needs agents, each with name, gain and bias")
    version = content.get("version", RESULT_VERSION)
    if version not in range(1, RESULT_VERSION + 1):
        raise ValueError(
            f"{path} has format {version!r}, and this marl-lqr reads none newer than"
            f" {RESULT_VERSION}"
        )
    return dict(content)


def with_policy(zones: Sequence[ZoneSpec], agents: Sequence[Mapping[str, Any]]) -> list[ZoneSpec]:
    """`zones` under the policies of a result's `agents`, matched by name, or `ValueError`.

    An observation that the earlier run lacked starts with no gain.
    """
    by_name = {str(agent["name"]): agent for agent in agents}
    started = []
    for zone in zones:
        if zone.name not in by_name:
            raise ValueError(f"it has no agent {zone.name!r}; {suggestion(zone.name, by_name)}")
        try:
            started.append(_started(zone, by_name[zone.name]))
        except (ValueError, TypeError) as error:
            raise ValueError(f"agent {zone.name!r}: {error}") from error
    return started


def _started(zone: ZoneSpec, agent: Mapping[str, Any]) -> ZoneSpec:
    inputs = tuple(agent.get("inputs", zone.inputs))
    observations = tuple(agent.get("observations", zone.observations))
    if inputs != zone.inputs:
        raise ValueError(
            f"it set {', '.join(inputs)}, but here the inputs are {', '.join(zone.inputs)}"
        )
    extras = {name: np.array(x, np.float64) for name, x in dict(agent.get("extras", {})).items()}
    if extras and observations != zone.observations:
        raise ValueError(f"it observed {', '.join(observations)}, and can use nothing else")
    earlier, bias = np.array(agent["gain"], np.float64), np.array(agent["bias"], np.float64)
    shape = (len(inputs), len(observations))
    if (earlier.shape != shape and (earlier.size or 0 not in shape)) or bias.shape != shape[:1]:
        raise ValueError(f"needs a {shape[0]}×{shape[1]} gain and a bias of length {shape[0]}")
    if not all(np.isfinite(array).all() for array in (earlier, bias, *extras.values())):
        raise ValueError("its policy is not finite")
    gain = np.zeros_like(zone.gain)
    for name, column in zip(observations, earlier.reshape(shape).T, strict=True):
        if name in zone.observations:
            gain[:, zone.observations.index(name)] = column
        elif column.any():
            raise ValueError(
                f"its policy uses {name!r}, which is not observed here;"
                " set feedforward and integral as in the earlier run"
            )
    learns_bias = zone.learns_bias or bool(bias.any())
    return replace(zone, gain=gain, bias=bias, learns_bias=learns_bias, extras=extras)
