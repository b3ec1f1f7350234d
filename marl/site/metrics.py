"""Prometheus metrics, made from the same statuses that `marl status` shows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector

from marl.errors import RunError
from marl.site.status import AgentStatus

_Family = type[CounterMetricFamily] | type[GaugeMetricFamily]
_Samples = Callable[[AgentStatus], dict[str, float]]  # by the value of the metric's own label

_COUNTER, _GAUGE = CounterMetricFamily, GaugeMetricFamily
# Name, kind, the label beside `agent`, help, and samples.
_METRICS: list[tuple[str, _Family, str | None, str, _Samples]] = [
    ("steps", _COUNTER, None, "Plant steps taken.", lambda r: {"": r.steps}),
    ("valid_steps", _COUNTER, None, "Steps with a sound reading.", lambda r: {"": r.valid_steps}),
    ("learner", _COUNTER, "counter", "The learner's own counts.", lambda r: dict(r.counters)),
    ("clock_jumps", _COUNTER, None, "Jumps of the host's clock.", lambda r: {"": r.clock_jumps}),
    ("dropped", _COUNTER, "reason", "Messages that did not count.", lambda r: dict(r.dropped)),
    ("state", _GAUGE, "state", "1 for what the agent is doing.", lambda r: {r.state: 1}),
    ("troubles", _GAUGE, None, "Faults that need a person.", lambda r: {"": len(r.trouble)}),
    (
        "cost",
        _GAUGE,
        None,
        "The zone's cost per step, lately.",
        lambda r: {} if r.recent_cost is None else {"": r.recent_cost},
    ),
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


class _Agents(Collector):
    def __init__(self, statuses: Callable[[], list[AgentStatus]]) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator[Metric]:
        statuses = self._statuses()
        for name, kind, label, text, samples in _METRICS:
            family = kind(f"marl_{name}", text, labels=["agent", *([label] if label else [])])
            for status in statuses:
                for key, value in samples(status).items():
                    family.add_metric([status.name, *([key] if label else [])], float(value))
            yield family


@contextmanager
def serving(address: str, port: int, statuses: Callable[[], list[AgentStatus]]) -> Iterator[None]:
    """Serve /metrics over HTTP. `statuses` is called on the server's threads."""
    registry = CollectorRegistry()
    registry.register(_Agents(statuses))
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
