"""Writes that nobody could see, such as `x[0][1] = 5`. Their author expects a view, and is warned."""

import dis
import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from treadle._tensor.misuse import instruction

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _Probe:
    def __setitem__(self, key: None, counts: list[int]) -> None:
        counts.append(sys.getrefcount(self))


def _count(*args: object) -> int:
    return sys.getrefcount(args[0])


_counts: list[int] = []
_Probe()[None] = _counts
ASSIGNED_TO, _PASSED = _counts[0], _count(_Probe())
"""What `sys.getrefcount` gives for a temporary: as `self` in `__setitem__`, and as an item of `*args`."""


def _is_unnamed(target: object, caller: FrameType) -> bool:
    """Newer Pythons do not count every reference from a local variable."""
    return all(x is not target for x in caller.f_locals.values())


def _discards_result(caller: FrameType) -> bool:
    following = (dis.opname[code] for code in caller.f_code.co_code[caller.f_lasti + 2 :: 2])
    return next((name for name in following if name != "CACHE"), None) == "POP_TOP"


def _warn(name: str, repair: str, level: int) -> None:
    warnings.warn(
        f"{name}: this writes to a temporary tensor, so the one that it came from is unchanged: "
        f"a slice is a value, not a view; {repair}",
        stacklevel=level,
    )


def warn_of_assignment(target: object, caller: FrameType) -> None:
    if instruction(caller)[0].startswith("STORE") and _is_unnamed(target, caller):
        _warn("assignment", "for x[i][j] = v, write x[i, j] = v", level=4)


def writes_to(
    parameter: str, repair: str
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Warn of a call that writes to a temporary, unless it returns the tensor to a caller who keeps it.

    This must be the outermost decorator, since each wrapper refers to the arguments too.
    """

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        place = list(inspect.signature(function).parameters).index(parameter)

        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Result:
            __tracebackhide__ = True
            if len(args) <= place or sys.getrefcount(args[place]) > _PASSED:
                return function(*args, **kwargs)
            result, caller = function(*args, **kwargs), sys._getframe(1)
            lost = result is None or (result is args[place] and _discards_result(caller))
            if lost and _is_unnamed(args[place], caller):
                _warn(function.__name__, repair, level=3)
            return result

        return checked

    return decorate
