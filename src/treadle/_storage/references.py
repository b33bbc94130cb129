"""Who else can see an object? CPython already counts that, so nothing else has to.

A miscount would overwrite live data. So only this module reads the counts, and it tests them when it loads.
Where they fail, everything counts as shared, and no memory is reused.
"""

import sys
from collections.abc import Sequence
from types import SimpleNamespace

_count = getattr(sys, "getrefcount", id)


def _on_attribute(holder: object, name: str) -> int:
    return _count(getattr(holder, name))


def _on_items(items: Sequence[object]) -> list[int]:
    return list(map(_count, items))


def _calibrated() -> tuple[int, int] | None:
    """What those give for a value that nothing else holds, if each further reference adds one."""
    holder, items = SimpleNamespace(value=object()), [object()]
    alone = _on_attribute(holder, "value"), *_on_items(items)
    in_variables = holder.value, items[0]
    first, second = in_variables
    held = _on_attribute(holder, "value"), *_on_items(items)
    del in_variables, first, second
    exact = held == (alone[0] + 2, alone[1] + 2) and alone == (
        _on_attribute(holder, "value"),
        *_on_items(items),
    )
    # Without the GIL, another thread's references may not have been counted yet.
    return (alone[0], alone[1]) if exact and getattr(sys, "_is_gil_enabled", lambda: True)() else None


_ALONE = _calibrated()


def holds_alone(holder: object, name: str) -> bool:
    """Whether the holder's attribute is the only reference to its value."""
    return _ALONE is not None and _on_attribute(holder, name) == _ALONE[0]


def other_holders(items: Sequence[object]) -> list[int]:
    """For each item of a list, how many references it has besides that one. It may be more than the truth."""
    return [sys.maxsize] * len(items) if _ALONE is None else [count - _ALONE[1] for count in _on_items(items)]
