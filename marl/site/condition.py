"""The condition of an agent's real zone: whose it is, why, and what it measures."""

import math
import time
from typing import Any

from marl.runtime.clock import WallClockDriver, finite
from marl.site.store import AgentStore
from plant_adapters.interface import Reporting, ZoneStatus

_MEASURED = ("temperature_c", "heating_setpoint_c", "cooling_setpoint_c", "outside_band_k")
# A zone is stalled once a step has taken this many steps' time and a device's longest silence.
STALLED_STEPS, _STALLED_S = 3, 10.0


class ZoneCondition:
    """A zone of a simulated plant has no `driver`, and no reason but implausible readings."""

    def __init__(self, store: AgentStore) -> None:
        self.driver: WallClockDriver | None = None
        self.latest: ZoneStatus | None = None  # of the last step, if the plant tells
        self.fault_steps = 0  # in a row, up to the last
        self.is_blind = False  # so that it is handed back until its readings are believed again
        self._store = store
        self._reason = ("", "")
        self._stepped_s = time.monotonic()

    def attach(self, driver: WallClockDriver) -> None:
        self.driver, self._stepped_s = driver, time.monotonic()
        self._change("", "")

    def unavailable(self, cause: str) -> None:
        """The zone cannot be opened just now, and that is being tried again."""
        self._stepped_s = time.monotonic()
        self._change("fault", cause)

    def update(self, *, is_implausible: bool = False) -> None:
        """Take stock at the end of a step, whose readings the agent may have disbelieved."""
        self._stepped_s = time.monotonic()
        reason = self._zone_reason(self.driver) if self.driver else ("", "")
        if is_implausible and reason[0] != "fault":
            reason = "fault", "its readings are far outside their usual range"
        # A zone that guards itself would give no valid readings once handed back, and so none to
        # judge. It has limits of its own, and its policy is shown the last believed reading.
        guards_itself = self.driver is None or getattr(self.driver.zone, "guards_itself", False)
        self.is_blind = is_implausible and not guards_itself
        self._change(*reason)
        self.fault_steps = self.fault_steps + 1 if reason[0] == "fault" else 0

    def _zone_reason(self, driver: WallClockDriver) -> tuple[str, str]:
        zone, readings, inputs = driver.zone, driver.readings, driver.inputs
        reason = "", ""
        if isinstance(zone, Reporting):
            self.latest = zone.status()
            status = self.latest if self.latest.reason else driver.after_write or self.latest
            reason = status.reason, status.reason and (status.detail or status.reason)
        elif not finite(readings.observation):
            reason = "fault", "its readings are not numbers"
        elif not readings.valid[0] and inputs is not None:  # handing it back may be the only cause
            reason = "fault", "its readings are not valid"
            if getattr(zone, "guards_itself", False):
                reason = "disabled", "the zone keeps control for a reason that it does not give"
        if not reason[0] and inputs is not None and not finite(inputs):
            reason = "fault", "the policy's output is not a number"
        return reason

    def idle_s(self) -> float:
        return time.monotonic() - self._stepped_s

    def is_stalled(self) -> bool:
        driver = self.driver
        return driver is not None and self.idle_s() > STALLED_STEPS * driver.clock.dt_s + _STALLED_S

    def reason(self) -> tuple[str, str]:
        """As a word of `status.REASONS` and in words. Both are empty while the zone is ours."""
        if self.is_stalled():
            return "fault", f"the zone has not finished a step for {self.idle_s():,.0f} s"
        return self._reason

    def measurements(self) -> dict[str, Any]:
        values = {name: getattr(self.latest, name, math.nan) for name in _MEASURED}
        return {name: float(x) if math.isfinite(x) else None for name, x in values.items()}

    def _change(self, reason: str, detail: str) -> None:
        was_faulty = self._reason[0] == "fault"
        self._reason = reason, detail
        if reason == "fault" and not was_faulty:
            self._store.event("warning", "zone_fault", f"has a fault: {detail}")
        elif was_faulty and reason != "fault":
            self._store.event("info", "zone_recovered", "its fault has passed")
