"""Which messages count."""

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marl.runtime import wire
from marl.runtime.inbox import Inbox

CONFIG, NOW = 77, 1000.0


def inbox():
    box = Inbox([3, 5], width=2, config=CONFIG, keys=["key of 3", "key of 5"], max_skew_s=10)
    box.open(40)
    return box


def message(values=(1.0, 2.0), *, config=CONFIG, sender=5, tick=40, sent_s=NOW):
    return wire.pack(config, sender, tick, sent_s, 0, np.array(values).tobytes())


def test_a_message_lands_in_its_link_and_tick():
    box = inbox()
    box.receive(message([1, -1.7e308]), "key of 5", NOW)
    box.receive(message([3.0, 4.0], sender=3, tick=41), "key of 3", NOW)
    mail, arrived = box.collect()
    assert (mail[1].tolist(), arrived.tolist()) == ([1, -1.7e308], [False, True])
    box.open(41)
    mail, arrived = box.collect()
    assert (mail[0].tolist(), arrived.tolist()) == ([3, 4], [True, False])
    assert not box.dropped


@pytest.mark.parametrize("later", [42, 43, 39])
def test_skipping_ticks_forgets_the_mail(later):
    box = inbox()
    box.receive(message(), "key of 5", NOW)
    box.receive(message(tick=41), "key of 5", NOW)
    box.open(later)
    assert not box.collect()[1].any()


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "malformed"),
        (message()[:-3], "malformed"),
        (message() + b"\0", "malformed"),
        (message([1.0]), "malformed"),
        (message(tick="40"), "malformed"),
        (b"\x91" * 5000, "malformed"),
        (b"\xdd\xff\xff\xff\xff", "malformed"),
        (msgpack.packb([wire.VERSION + 1, "anything"]), "version"),
        (message([1.0, 2.0, 3.0]), "oversize"),
        (bytes(100_000), "oversize"),
        (message([np.nan, 0]), "nonfinite"),
        (message([0, -np.inf]), "nonfinite"),
        (message(sent_s=np.nan), "nonfinite"),
        (message(tick=39), "stale"),
        (message(tick=42), "early"),
        (message(sent_s=NOW + 11), "skewed"),
        (message(sent_s=NOW - 11), "skewed"),
        (message([1.0] * 9, config=78), "mismatch"),
        (message(sender=3), "impostor"),
        (message(sender=4), "impostor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_counted_and_changes_nothing(data, reason):
    box = inbox()
    box.receive(data, "key of 5", NOW)
    assert box.dropped == {reason: 1}
    assert not box.collect()[1].any()


def test_the_first_of_two_copies_stands():
    box = inbox()
    box.receive(message([1.0, 2.0]), "key of 5", NOW)
    box.receive(message([8.0, 9.0]), "key of 5", NOW)
    assert box.collect()[0][1].tolist() == [1, 2]
    assert box.dropped == {"repeated": 1}


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(0, len(message())), st.binary(max_size=9), st.integers(0, 9))
def test_a_damaged_message_is_either_dropped_or_finite(start, junk, cut):
    box = inbox()
    box.receive(message()[:start] + junk + message()[start + cut :], "key of 5", NOW)
    mail, arrived = box.collect()
    assert box.dropped.total() + sum(heard >= 40 for heard in box.heard) == 1
    assert np.isfinite(mail).all()
    assert not arrived[0]
