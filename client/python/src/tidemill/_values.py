"""One value of a user's data as a number, a name or a class."""

import math
import operator
import sys
from collections.abc import Sequence
from datetime import date
from typing import Any
from uuid import UUID

_SWITCHES = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}
_NO_VALUE = ("na", "n/a", "nan", "null", "none", "-", "unavailable", "unknown")


def is_a(value: object, module: str, *names: str) -> bool:
    """isinstance for an optional library, which it never imports."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name) for name in names))


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return True
    return not hasattr(value, "__len__") and bool(value != value)  # NaN and NaT


def to_number(value: Any, name: str) -> float:
    """NaN if it is missing. So is a word such as "unavailable", but not "1,5" or "12 kW", which hold a reading."""
    if is_missing(value):
        return math.nan
    try:
        if not isinstance(value, date) and not is_a(value, "numpy", "datetime64", "timedelta64", "complexfloating"):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        if isinstance(value, str) and not any(letter.isdigit() for letter in value):
            return _SWITCHES.get(value.strip().lower(), math.nan)
    raise ValueError(f"{name!r} is {value!r:.60}, which is not a number")


def to_name(value: Any, name: str) -> str:
    """A device, id or category; empty if it is missing. Text is never changed."""
    if isinstance(value, str | UUID):
        return str.__str__(value) if isinstance(value, str) else str(value)  # an enum's value, not its own name
    if is_missing(value):
        return ""
    if isinstance(value, bool) or is_a(value, "numpy", "bool_"):
        return "true" if value else "false"
    if isinstance(value, float):
        if abs(value) >= 2**53:
            raise ValueError(f"{name!r} is the float {value!r}, which has lost digits: keep it as text")
        # pandas and NumPy make floats of whole numbers that stand beside a gap or a fraction.
        return str(int(value) if value.is_integer() else value)
    try:
        return str(operator.index(value))
    except TypeError:
        raise ValueError(f"{name!r} is {value!r:.60}, and must be text or a whole number") from None


def to_class(value: Any, name: str, classes: Sequence[str]) -> str:
    """As in the service's messages: the same text, or else the one class that is only spelt differently."""
    text = to_name(float(value) if is_a(value, "numpy", "floating") else value, name)
    if not text or text in classes:
        return text
    alike = [each for each in classes if meaning(each) == meaning(text)]
    if len(alike) != 1:
        if text.strip().lower() in _NO_VALUE:
            return ""
        raise ValueError(f"{name!r} is {text!r:.60}, which is not one of the classes {list(classes)}")
    return alike[0]


def meaning(text: str) -> float | str:
    """The same for spellings of one class."""
    word = text.strip().lower()
    try:
        return float(word)
    except ValueError:
        return _SWITCHES.get(word, word)
