"""Prometheus metrics, made from the same statuses that `marl status` shows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector

from marl.errors import RunError
from marl.site.status import REASONS, AgentStatus

_Family = type[CounterMetricFamily] | type[GaugeMetricFamily]
_Samples = Callable[
    [AgentStatus], Mapping[str, float | None]
]  # by the value of the metric's own label

_COUNTER, _GAUGE = CounterMetricFamily, GaugeMetricFamily
# Name, kind, the label beside `agent`, help, and samples.
_METRICS: list[tuple[str, _Family, str | None, str, _Samples]] = [
    ("ticks", _COUNTER, None, "Steps of the clock that the agent saw.", lambda r: {"": r.ticks}),
    ("steps", _COUNTER, None, "Steps in which the zone had no fault.", lambda r: {"": r.steps}),
    (
        "zone_reason",
        _GAUGE,
        "reason",
        "1 for the reason why the zone is left to its own controls, if it is.",
        lambda r: {reason: reason == r.reason for reason in REASONS},
    ),
    ("zone_temperature_celsius", _GAUGE, None, "Of the room.", lambda r: {"": r.temperature_c}),
    (
        "zone_setpoint_celsius",
        _GAUGE,
        "setpoint",
        "The setpoints in force, as found or the agent's.",
        lambda r: {"heating": r.heating_setpoint_c, "cooling": r.cooling_setpoint_c},
    ),
    (
        "zone_outside_band_kelvin",
        _GAUGE,
        None,
        "How far the occupied room is outside its comfort band.",
        lambda r: {"": r.outside_band_k},
    ),
    (
        "zone_outside_band_seconds",
        _COUNTER,
        None,
        "Time that the occupied room has spent outside its comfort band.",
        lambda r: {"": r.outside_band_s},
    ),
    ("valid_steps", _COUNTER, None, "Steps with a sound reading.", lambda r: {"": r.valid_steps}),
    ("learner", _COUNTER, "counter", "The learner's own counts.", lambda r: r.counters),
    ("clock_jumps", _COUNTER, None, "Jumps of the host's clock.", lambda r: {"": r.clock_jumps}),
    ("dropped", _COUNTER, "reason", "Messages that did not count.", lambda r: r.dropped),
    ("state", _GAUGE, "state", "1 for what the agent is doing.", lambda r: {r.state: 1}),
    ("troubles", _GAUGE, None, "Faults that need a person.", lambda r: {"": len(r.trouble)}),
    ("cost", _GAUGE, None, "The zone's cost per step, lately.", lambda r: {"": r.recent_cost}),
    (
        "link_up",
        _GAUGE,
        "peer",
        "1 while the peer is heard.",
        lambda r: {link.peer: link.state == "up" for link in r.links},
    ),
    (
        "link_loss_ratio",
        _GAUGE,
        "peer",
        "The share of the peer's messages missed lately.",
        lambda r: {link.peer: link.loss for link in r.links},
    ),
    (
        "link_skew_seconds",
        _GAUGE,
        "peer",
        "How far the peer's clock seems ahead.",
        lambda r: {link.peer: link.skew_s for link in r.links},
    ),
]


class Agents(Collector):
    def __init__(self, statuses: Callable[[], list[AgentStatus]]) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator[Metric]:
        statuses = self._statuses()
        for name, kind, label, text, samples in _METRICS:
            family = kind(f"marl_{name}", text, labels=["agent", *([label] if label else [])])
            for status in statuses:
                for key, value in samples(status).items():
                    if value is not None:
                        family.add_metric([status.name, *([key] if label else [])], float(value))
            yield family


@contextmanager
def serving(address: str, port: int, statuses: Callable[[], list[AgentStatus]]) -> Iterator[None]:
    """Serve /metrics over HTTP. `statuses` is called on the server's threads."""
    registry = CollectorRegistry()
    registry.register(Agents(statuses))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, address, registry)
    except OSError as error:
        raise RunError(f"cannot serve metrics on {address}:{port}: {error.strerror}") from error
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
