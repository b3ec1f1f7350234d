"""What a point's name says of its role, in English or German. No I/O.

A name is read word by word. Words that are not understood are kept as its label: they name the
point's box ("VAV-12"), or they make it something else ("Room Temp Trim"), which only the points
around it can tell.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from plant_adapters.bacnet.commissioning.pointlists import ListedPoint
from plant_adapters.bacnet.control.sensing import SCALES

# Each meaning with its words.
_WORDS = {
    "room": "room rm zone zn zon space spc spce indoor raum",
    "temperature": "temperature temp tmp t temperatur",
    "room temperature": "znt zat zt rmt",
    "setpoint": "setpoint setpt setp stpt spt stp sp set sollwert soll",
    "cooling": "cooling cool clg kühlen kuehlen kuhlen kühl kuehl kühlung kuehlung",
    "heating": "heating heat htg reheat heizen heiz heizung",
    "cooling setpoint": "csp",
    "heating setpoint": "hsp",
    "occupied": "occupied occupancy occ presence belegt belegung präsenz praesenz präsenzmelder",
    "day": "day comfort komfort",
    "demand": "demand dmd load anforderung bedarf",
    "loop": "loop loopout pi pid output out",
    "valve": "valve vlv ventil damper dmpr",
    "flow": "airflow flow cfm volumenstrom",
    "power": "power kw leistung",
    "outdoor": "outdoor outside oa osa außen aussen",
    "outdoor temperature": "oat",
    "enable": "enable enabled freigabe",
    "heartbeat": "heartbeat watchdog",
    "state": "status state sts mode schedule sched zustand",
    "measured": "sensor actual real istwert ist fühler",
    "effective": "effective eff active act",
    "bound": "min max minimum maximum default hi lo high low",
    "elsewhere": "supply discharge disch dischg return exhaust mixed duct coil water sa da ra ma "
    "ea dat sat rat mat chw hw hhw zuluft abluft fortluft vorlauf rücklauf ruecklauf",
    "other": "calibration calib cal offset ofs adjust adjustment adj trim bias correction limit "
    "limits lim lmt cap deadband band db delta differential diff hysteresis error alarm alm "
    "unoccupied unocc uno unoc un standby stby stdby night setback setup holiday lockout override "
    "ovrd ovr reset shift gain delay time timer economizer econ response humidity rh co dew "
    "dewpoint pressure korrektur kalibrierung abgleich grenze grenzwert begrenzung verschiebung "
    "ngt nite eco nacht absenkung feuchte totzone",
    "": "air point pt value val pv the of in degrees deg pct percent luft wert",
}
_MEANINGS = {word: key.split() for key, words in _WORDS.items() for word in words.split()}
# Shorter words would be found in anything: "local" is not "lo" and "cal".
_JOINABLE = (
    *sorted((w for w in _MEANINGS if len(w) > 2), key=len, reverse=True),
    "sp",
    "rm",
    "zn",
    "un",
)
_LONGEST_COMPOUND = 40  # letters
_MAX_TEXT = 400  # characters of a name or note that are read
_TOKEN = re.compile(r"\d+|[A-ZÄÖÜ]+(?![a-zäöüß])|[A-ZÄÖÜ]?[a-zäöüß]+|[^\W\d_]+")
_WRITTEN = ("analog-value", "analog-output")
# Units that no demand, flow or power has, and no switch either.
NO_EFFORT = re.compile(r"degree|humidity|parts-per|(^|-)(hours|minutes|seconds|days)$")

# The meanings that a name may have, and still be clear.
_ROOM = {"room", "temperature"}
_SETPOINT = {*_ROOM, "setpoint", "occupied", "day", "cooling", "heating"}
_EFFORT = {"room", "cooling", "heating", "demand", "loop", "flow", "power", "measured"}


class Guess(NamedTuple):
    """A role that a point may have. Unless it is `clear`, a person has to choose."""

    point: ListedPoint
    key: str  # in the site file
    clear: bool
    meanings: frozenset[str]
    label: tuple[str, ...]
    leading: bool  # the label comes first in the name, as a box's does


def guess(point: ListedPoint) -> Guess | None:
    """The role that the point's name suggests or, failing that, its description or notes."""
    texts = [_read(text) for text in (point.name, point.description, point.notes)]
    if "other" in texts[0][0]:
        return None
    # "VAV3_T", described as "Room temperature", still belongs to its box.
    _, box, _ = _read(re.sub(r"[^\W_]*$", "", point.name[:_MAX_TEXT]))
    found = []
    for index, (meanings, label, leading) in enumerate(texts):
        if role := _role(point, meanings):
            key, clear = role
            doubts = {"elsewhere"} if key == "occupancy" else {"elsewhere", "other"}
            clear = clear and not any(doubts & other for other, _, _ in texts)
            if index:
                clear = clear and not texts[0][0] & {"bound", "effective"}
                clear = clear and not (texts[0][0] - meanings) & {"setpoint", "cooling", "heating"}
                label, leading = label or box, leading or not label
            found.append(Guess(point, key, clear, meanings, label, leading))
    if any(other.key != found[0].key and other.clear for other in found):
        return found[0]._replace(clear=False)
    return max(found, key=lambda one: one.clear, default=None)


def _role(point: ListedPoint, meanings: frozenset[str]) -> tuple[str, bool] | None:
    """The key that these meanings suit, and whether they leave no doubt."""
    kind = point.object
    if "heartbeat" in meanings and kind.startswith((*_WRITTEN, "binary-value")):
        return "heartbeat", False
    if "other" in meanings:
        return None
    if kind.startswith(("binary", "multi-state")):
        if "enable" in meanings:
            return ("enable", False) if kind.startswith("binary") else None
        clear = meanings <= {"occupied", "room", "state", "measured", "effective"}
        return ("occupancy", clear) if "occupied" in meanings else None
    if not kind.startswith("analog"):
        return None
    if meanings & {"demand", "flow", "power", "valve", "loop"} and "setpoint" not in meanings:
        if NO_EFFORT.search(point.units or "") or meanings & {"bound", "outdoor"}:
            return None
        named = meanings & {"demand", "flow", "power", "cooling", "heating"}
        return "effort", bool(named) and meanings <= _EFFORT
    return _temperature_role(point, meanings)


def _temperature_role(point: ListedPoint, meanings: frozenset[str]) -> tuple[str, bool] | None:
    if (point.units and point.units not in SCALES) or meanings & {"elsewhere", "bound", "flow"}:
        return None
    if "setpoint" in meanings:
        if not point.object.startswith(_WRITTEN) or meanings & {"outdoor", "demand"}:
            return None
        sides = meanings & {"cooling", "heating"}
        key = "heating_setpoint" if sides == {"heating"} else "cooling_setpoint"
        return key, len(sides) == 1 and meanings <= _SETPOINT
    if not (point.units or "temperature" in meanings) or meanings & {"cooling", "heating"}:
        return None
    if "outdoor" in meanings:
        return "outdoor", False
    clear = "room" in meanings and meanings <= {*_ROOM, "measured"}
    return ("temperature", clear) if meanings & _ROOM else None


def _read(text: str) -> tuple[frozenset[str], tuple[str, ...], bool]:
    """A text's meanings, its other words, and whether it starts with one of those."""
    meanings: set[str] = set()
    label, leading = [], False
    for place, token in enumerate(
        _TOKEN.findall(re.sub("(?i)heart.beat", "heartbeat", text[:_MAX_TEXT]))
    ):
        if words := _split(token.lower()):
            meanings.update(meaning for word in words for meaning in _MEANINGS[word])
        else:
            label.append(token.lower())
            leading = leading or place == 0
    return frozenset(meanings), tuple(label), leading


@lru_cache(4096)
def _split(token: str) -> tuple[str, ...]:
    """The known words that make up all of a token, as in "CLGOCC" or "Raumtemperatur"."""
    if token in _MEANINGS:
        return (token,)
    for word in _JOINABLE if 4 < len(token) <= _LONGEST_COMPOUND else ():
        rest = token.removeprefix(word)
        if rest != token and (len(rest) > 2 or rest == "sp") and (tail := _split(rest)):
            return word, *tail
    return ()
