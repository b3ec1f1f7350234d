"""The child process in which EnergyPlus runs, so that its crashes and its globals stay there.

It reads one line of JSON, and then trades rows of doubles with its parent, once a zone timestep:

    out: 1 (0 after the last step), then the `before`, `after`, `averaged` and `meters` values
    in:  one value per actuator, where NaN leaves it to the model

`before` variables are read as a step begins, `after` ones as it ends, and `averaged` ones are
means over the shorter steps of the HVAC system. `meters` are the joules of the step just ended.
A variable or meter that the model lacks is NaN.

It is run as a script, and imports nothing of this project. Given arguments, it is EnergyPlus's own
command line.
"""

import contextlib
import json
import math
import os
import shutil
import sys
import traceback
from array import array
from collections.abc import Callable
from typing import Any, BinaryIO

from pyenergyplus.api import EnergyPlusAPI

_WEATHER_RUN_PERIOD = 3  # the kind of simulation that is neither sizing nor a design day


class SteppedRun:
    """One run of EnergyPlus, whose callbacks wait on the parent."""

    def __init__(self, job: dict[str, Any], source: BinaryIO, sink: BinaryIO) -> None:
        self._job, self._source, self._sink = job, source, sink
        self._api = EnergyPlusAPI()
        self._exchange = self._api.exchange
        self._state = self._api.state_manager.new_state()
        self._handles: dict[str, list[int]] = {}
        self._before: list[float] = []
        self._after: list[float] = []
        self._means = [0.0] * len(job["averaged"])
        self._joules: list[float] = []
        self._step_h = math.nan

    def run(self) -> int:
        runtime, state = self._api.runtime, self._state
        runtime.set_console_output_status(state, False)
        for variable in (*self._job["before"], *self._job["after"], *self._job["averaged"]):
            self._exchange.request_variable(state, *variable)
        runtime.callback_begin_zone_timestep_after_init_heat_balance(state, _fatal(self._begin))
        runtime.callback_end_system_timestep_after_hvac_reporting(state, _fatal(self._average))
        runtime.callback_end_zone_timestep_after_zone_reporting(state, _fatal(self._end))
        arguments = ["-d", self._job["folder"], "-w", self._job["weather"], self._job["model"]]
        status = int(runtime.run_energyplus(state, arguments))
        if status == 0 and self._handles:
            self._send(more=False)
        return status

    def _begin(self) -> None:
        if not self._handles:
            exchange, state = self._exchange, self._state
            ready = exchange.api_data_fully_ready(state) and not exchange.warmup_flag(state)
            if not ready or exchange.kind_of_sim(state) != _WEATHER_RUN_PERIOD:
                return
            self._look_up()
            self._end()  # the last step of the warm-up is the state that the run starts from
        self._before = self._values("before")
        self._send(more=True)
        actuators = self._handles["actuators"]
        row = self._source.read(8 * len(actuators))
        if len(row) < 8 * len(actuators):
            # The parent was killed, and can no longer clear up.
            shutil.rmtree(self._job["folder"], ignore_errors=True)
            os._exit(0)
        for handle, value in zip(actuators, array("d", row), strict=True):
            if math.isfinite(value):
                self._exchange.set_actuator_value(self._state, handle, value)
            else:
                self._exchange.reset_actuator(self._state, handle)
        self._means = [0.0] * len(self._means)

    def _average(self) -> None:
        if self._handles:
            share = self._exchange.system_time_step(self._state) / self._step_h
            values = zip(self._means, self._values("averaged"), strict=True)
            self._means = [mean + share * value for mean, value in values]

    def _end(self) -> None:
        if self._handles:
            self._after = self._values("after")
            read, meters = self._exchange.get_meter_value, self._handles["meters"]
            self._joules = [read(self._state, h) if h >= 0 else math.nan for h in meters]

    def _look_up(self) -> None:
        exchange, state, job = self._exchange, self._state, self._job
        self._step_h = exchange.zone_time_step(state)
        for group in ("before", "after", "averaged"):
            self._handles[group] = [exchange.get_variable_handle(state, *v) for v in job[group]]
        self._handles["meters"] = [exchange.get_meter_handle(state, m) for m in job["meters"]]
        actuators = [exchange.get_actuator_handle(state, *name) for name in job["actuators"]]
        if -1 in actuators:
            raise LookupError(f"the model has no actuator {job['actuators'][actuators.index(-1)]}")
        self._handles["actuators"] = actuators

    def _values(self, group: str) -> list[float]:
        # The library's own function, without the type check that doubles its cost.
        value, state = self._api.api.getVariableValue, self._state
        return [
            value(state, handle) if handle >= 0 else math.nan for handle in self._handles[group]
        ]

    def _send(self, more: bool) -> None:
        with contextlib.suppress(BrokenPipeError):  # the next read finds that the parent has gone
            row = [more, *self._before, *self._after, *self._means, *self._joules]
            self._sink.write(array("d", row))
            self._sink.flush()


def _fatal(callback: Callable[[], None]) -> Callable[[object], None]:
    """EnergyPlus carries on after an exception in a callback, and reports success. This exits."""

    def guarded(_state: object) -> None:
        try:
            callback()
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)

    return guarded


def main() -> int:
    if sys.argv[1:]:
        api = EnergyPlusAPI()
        return int(api.runtime.run_energyplus(api.state_manager.new_state(), sys.argv[1:]))
    # EnergyPlus prints some messages whatever it is told, and they must stay out of the rows.
    sink = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return SteppedRun(json.loads(sys.stdin.buffer.readline()), sys.stdin.buffer, sink).run()


if __name__ == "__main__":
    sys.exit(main())
