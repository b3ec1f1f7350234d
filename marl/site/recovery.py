"""An agent's checkpoints: when they are saved, and what a restart or a changed site keeps."""

import asyncio
import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from marl.errors import InputError, RunError
from marl.files import check_version, write_atomic
from marl.runtime import checkpoint
from marl.runtime.checkpoint import Arrays, Checkpoint, arrays_in
from marl.site.agent import Progress, SiteAgent
from marl.site.orders import Mode

VERSION = 2  # of the keys that an agent saves beside its arrays
# A checkpoint follows new steps after this long or this many.
_SAVE_AFTER_S, _SAVE_AFTER_STEPS = 60.0, 50
# Large states wait longer, or they would wear out a memory card: this is 86 MB a day.
_BYTES_PER_S = 1000


class Recovery:
    """Saves and resumes one agent. Make it before the agent's first step."""

    def __init__(self, agent: SiteAgent) -> None:
        self._agent, self._store = agent, agent.store
        self._initial = {name: _digest(a) for name, a in arrays_in(agent.state, "state")}
        self._after_s = max(
            _SAVE_AFTER_S, sum(a.nbytes for a in agent.save().values()) / _BYTES_PER_S
        )
        self._saved = (0, 0, time.monotonic())  # the steps, the last revert, and when
        self._due = asyncio.Event()
        self._writing: asyncio.Future[None] | None = None
        agent.on_step = self._after_step

    def content(self) -> tuple[Arrays, dict[str, Any]]:
        """A copy of all that `resume` needs."""
        agent, bundle = self._agent, self._agent.bundle
        return agent.save(), {
            "version": VERSION,
            "learning_id": bundle.learning_id(agent.index),
            "start_id": agent.config.start_id(),
            "initial": self._initial,
            "progress": asdict(agent.progress),
            "totals": {name: total.item() for name, total in agent.totals._asdict().items()},
            "counters": agent.counters(),
            "arrivals": dict(zip(agent.peer_names, agent.link_arrivals.tolist(), strict=True)),
            "policy": agent.sound_policy,
        }

    def resume(self) -> None:
        """Go on from the checkpoint, if any, with as much of it as still holds."""
        agent, path = self._agent, self._store.checkpoint
        saved = checkpoint.read(path)
        if saved is None:
            return
        if saved.warning:
            self._store.event("error", "checkpoint_damaged", saved.warning)
        check_version(path, saved.meta.get("version", 1), VERSION)
        try:
            meta = saved.meta if "version" in saved.meta else self._from_format_1(saved)
            agent.progress = Progress(**meta["progress"])
            for name, total in agent.totals._asdict().items():
                total[0] = meta["totals"][name]
        except (KeyError, TypeError) as error:
            raise InputError(f"{path}: not an agent's checkpoint; choose another --out") from error
        # A new link has lost nothing yet.
        arrivals = [meta["arrivals"].get(name, agent.progress.steps) for name in agent.peer_names]
        agent.link_arrivals[:] = arrivals
        if agent.config.start_id() not in (None, meta["start_id"]):
            self._restart(meta, "[policy] start has changed", keep_policy=False)
        elif arrays := self._carried_over(saved.arrays, meta):
            agent.restore(arrays)
            agent.sound_policy = agent.plain_policy()
            self._store.event("info", "resumed", f"resumed after {agent.progress.steps} steps")
        else:
            self._restart(meta, "the configuration has changed", keep_policy=True)
        self._saved = (agent.progress.steps, agent.progress.reverted, time.monotonic())

    async def run(self) -> None:
        """Write checkpoints on a thread, so that no disk can hold up control."""
        while True:
            await self._due.wait()
            await self.save()

    async def finish(self) -> None:
        if self._writing:
            await asyncio.wait([self._writing])
        self._agent.activity = "stopped"
        await self.save()
        self._store.event("info", "stopped", f"stopped at tick {self._agent.progress.tick}")

    async def save(self) -> None:
        agent, store = self._agent, self._store
        self._due.clear()
        self._saved = (agent.progress.steps, agent.progress.reverted, time.monotonic())
        (arrays, meta), status = self.content(), agent.status().model_dump_json()

        def write() -> None:
            checkpoint.write(store.checkpoint, arrays, meta)
            with suppress(OSError):  # only a copy, for people and reports
                write_atomic(store.status, status)

        self._writing = asyncio.get_running_loop().run_in_executor(None, write)
        try:
            await asyncio.shield(self._writing)
        except RunError as error:
            if "checkpoint" not in agent.trouble:
                store.event("error", "checkpoint_failed", str(error))
            agent.trouble["checkpoint"] = str(error)
        else:
            if agent.trouble.pop("checkpoint", None):
                store.event("info", "checkpoint_saved", "checkpoints are being saved again")

    def _after_step(self) -> None:
        progress, (steps, reverted, saved_s) = self._agent.progress, self._saved
        after_s = _SAVE_AFTER_S if "checkpoint" in self._agent.trouble else self._after_s
        enough = 1 if time.monotonic() - saved_s >= after_s else _SAVE_AFTER_STEPS
        if progress.steps - steps >= enough or progress.reverted != reverted:
            self._due.set()

    def _carried_over(self, saved: Arrays, meta: Mapping[str, Any]) -> Arrays | None:
        """The learner's arrays, unless a change to the site has touched what they mean.

        An array may start out differently now, as one that holds the team's size does. That is
        harmless if the learner never changed it, and then the new one is taken.
        """
        agent, then = self._agent, meta["initial"]
        if meta["learning_id"] != agent.bundle.learning_id(agent.index):
            return None
        fresh = agent.save()
        arrays = saved | {"link_arrivals": fresh["link_arrivals"]}
        for name, initial in self._initial.items():
            if name not in saved:
                return None
            if then.get(name) != initial:
                if then.get(name) != _digest(saved[name]):
                    return None
                arrays[name] = fresh[name]
        fits = all(arrays[name].shape == fresh[name].shape for name in self._initial)
        return arrays if fits and then.keys() == self._initial.keys() else None

    def _restart(self, meta: Mapping[str, Any], cause: str, *, keep_policy: bool) -> None:
        """A fresh learner, from the saved policy if that is wanted and still fits the zone."""
        agent = self._agent
        self._store.keep_policy(meta["policy"])
        origin = "[policy] start" if agent.config.start_id() else "the plant as found"
        if keep_policy:
            try:
                agent.start_from(meta["policy"])
                origin = "the saved policy"
            except ValueError as error:
                cause = f"the saved policy no longer fits ({error})"
        elif earlier := agent.orders.latest("policy", agent.zone.name):
            agent.progress.reverted = earlier.serial  # the new start is the later wish
        agent.progress.tick, agent.progress.earlier_counters = -1, meta["counters"]
        self._store.event("warning", "restarted", f"{cause}: learning restarts from {origin}")
        self._due.set()

    def _from_format_1(self, saved: Checkpoint) -> dict[str, Any]:
        """It had one fingerprint for the whole site, and was the only record of an order."""
        agent, meta, counts = self._agent, saved.meta, dict(saved.meta["books"])
        is_same = meta["learning_id"] == agent.bundle.site_id
        order = meta["order"]
        if saved.warning:  # the newer one may have held a pause
            order = Mode.PAUSED.number(order // 4 + 1)
            message = "paused, in case the damaged checkpoint held a pause; see `marl resume`"
            self._store.event("warning", "order", message)
        arrivals = saved.arrays["link_arrivals"].tolist()
        return {
            "learning_id": agent.bundle.learning_id(agent.index) if is_same else None,
            "start_id": agent.config.start_id() if is_same else None,
            "initial": self._initial,
            "totals": {name: counts.pop(name) for name in agent.totals._fields},
            "progress": counts | {"order": order},
            "counters": {},
            "arrivals": dict(zip(agent.peer_names, arrivals, strict=False)),
            "policy": meta["policy"],
        }


def _digest(array: np.ndarray[Any, Any]) -> bytes:
    return hashlib.sha256(str(array.shape).encode() + array.tobytes()).digest()[:16]
