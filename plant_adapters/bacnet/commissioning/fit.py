"""Whether a point's units and value fit the role that a site file gives it. No I/O."""

import math

from plant_adapters.bacnet.commissioning.roles import NO_EFFORT
from plant_adapters.bacnet.control.meters import METER_KEYS, unfit_units
from plant_adapters.bacnet.control.sensing import OUTDOOR_RANGE_C, SCALES, Samples, scale_of
from plant_adapters.bacnet.control.site import ZoneSetup
from plant_adapters.bacnet.names import Point

# Wide enough for frost protection and any setback. An offset or a calibration lies below them, and
# so does the 13 °C of cooled supply air; heated supply air lies above.
_USUAL_C = {
    "temperature": ("a room", 5.0, 42.0),
    "cooling_setpoint": ("a room's cooling setpoint", 15.0, 42.0),
    "heating_setpoint": ("a room's heating setpoint", 4.0, 30.0),
    "outdoor": ("outdoor air", *OUTDOOR_RANGE_C),
}
_SWITCHES = ("occupancy", "enable", "heartbeat")


def misfit(setup: ZoneSetup, key: str, point: Point, samples: Samples) -> str | None:
    """Why the point is probably not what `key` needs, if so."""
    sample = samples[point]
    if sample.error or not math.isfinite(sample.value):
        return None
    if key in _USUAL_C:
        return _temperature_misfit(setup, key, point, samples)
    if key in METER_KEYS:
        units = setup.meter_units[METER_KEYS.index(key)] or sample.units
        return unfit_units(key, units)
    if point.object.startswith("multi-state") and key == "effort":
        return "has states, which are no measure of effort"
    if key == "effort" and sample.units:
        first = samples[setup.effort[0]].units
        if NO_EFFORT.search(sample.units):
            return f"is in {sample.units}, which is no demand, flow or power"
        if first not in (None, sample.units):
            return f"is in {sample.units}, and would be added to {first}"
    if key in _SWITCHES and sample.units not in (None, "percent"):
        return f"is in {sample.units}, so it is no switch"
    if key == "heartbeat" and (sample.units or not sample.value.is_integer()):
        return f"reads {sample.value:g} {sample.units or 'now'}, so it seems to be in other use"
    return None


def _temperature_misfit(setup: ZoneSetup, key: str, point: Point, samples: Samples) -> str | None:
    sample, scale = samples[point], scale_of(setup, point, samples)
    if sample.units and sample.units.startswith("delta"):
        return f"is in {sample.units}, so it is a difference and no temperature"
    if sample.units and sample.units not in SCALES and not setup.units:
        return f"is in {sample.units}, which is no temperature"
    what, low_c, high_c = _USUAL_C[key]
    if scale and not sample.flag and not low_c <= scale.to_c(sample.value) <= high_c:
        return f"reads {scale.to_c(sample.value):.1f} °C, which is unlike {what}"
    return None
