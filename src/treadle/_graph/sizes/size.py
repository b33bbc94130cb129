"""An integer that remembers how it was computed."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle._graph.sizes import bounds, expressions, symbols
from treadle._graph.sizes.expressions import Expression, Polynomial, subtract

Method = Callable[["Size", Any], Any]


def _pinning(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    """An operator that no expression can follow."""

    def method(self: Size, *others: Any) -> Any:
        if others and hasattr(others[0], "__array_namespace__") and not isinstance(others[0], _NUMPY):
            return NotImplemented  # a tensor can carry the size
        return self.symbols.call(function, *((*others, self) if reflected else (self, *others)))

    return method


def _arithmetic(plain: Callable[..., Any], symbolic: Callable[..., Expression]) -> tuple[Method, Method]:
    def either(reflected: bool) -> Method:
        pinning = _pinning(plain, reflected)

        def method(self: Size, other: Any) -> Any:
            if (theirs := self._partner(other)) is None:
                return pinning(self, other)
            if plain in (operator.floordiv, operator.mod) and not (self if reflected else other):
                raise ZeroDivisionError("integer division or modulo by zero")
            key = (symbolic, theirs, self.expression) if reflected else (symbolic, self.expression, theirs)
            if (result := self.symbols.memo.get(key)) is None:
                result = self.symbols.memo[key] = self.symbols.size(symbolic(*key[1:]))
            return result

        return method

    return either(False), either(True)


def _order(plain: Callable[[Any, Any], bool], sign: int, margin: int) -> Method:
    """The comparison that holds if `sign * (self - other) >= margin`."""
    pinning = _pinning(plain)

    def method(self: Size, other: Any) -> Any:
        if type(other) is float and not math.isfinite(other):
            return plain(0, other)
        if type(other) is float:
            other = math.ceil(other) if plain in (operator.lt, operator.ge) else math.floor(other)
        if (theirs := self._partner(other)) is None:
            return pinning(self, other)
        answer = plain(self.example, other.example if type(other) is Size else other)
        if not self._guarded:
            return bool(answer)
        if (key := (plain, self.expression, theirs)) not in self.symbols.memo or self.symbols.general:
            slack = expressions.add(-margin, subtract(self.expression, theirs), sign)
            self.symbols.memo[key] = self.symbols.decide(slack, ">=", bool(answer))
        return self.symbols.memo[key]

    return method


_NUMPY = np.ndarray, np.generic
if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object  # native code would read a real subclass without our knowing


class Size(_Integer):
    """Arithmetic builds expressions. A comparison answers from the example, and records a guard.

    Whatever else needs its value *pins* it, with a guard that it is the example. That is slow but right.
    """

    __slots__ = ("example", "expression", "symbols")

    def __init__(self, expression: Polynomial, example: int, owner: symbols.Symbols) -> None:
        self.expression, self.example, self.symbols = expression, example, owner

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that it passes `isinstance(size, int)`."""
        return int

    @property
    def is_spent(self) -> bool:
        """Whether it has left its trace, and is now just the example."""
        return self.symbols.traced and symbols.CURRENT.get() is not self.symbols

    @property
    def _guarded(self) -> bool:
        return symbols.CURRENT.get() is self.symbols and not symbols.UNGUARDED.get()

    def _partner(self, other: Any) -> Expression | None:
        """The other operand, if an expression can be built with it."""
        if self.is_spent:
            return None
        if type(other) is Size:
            if other.symbols is self.symbols or not (other.symbols.traced or self.symbols.traced):
                return other.expression
            return int(other)
        return int(other) if isinstance(other, int) else None  # a NumPy integer brings a dtype

    def __index__(self) -> int:
        return self.symbols.pin(self)

    def __eq__(self, other: object) -> Any:
        if (theirs := self._partner(other)) is None:
            return _equals(self, other) if isinstance(other, (float, int, *_NUMPY)) else NotImplemented
        if theirs is self.expression or not self._guarded:
            return theirs is self.expression
        answer = bool(self.example == (other.example if type(other) is Size else other))
        if (key := (operator.eq, self.expression, theirs)) not in self.symbols.memo or self.symbols.general:
            self.symbols.memo[key] = self.symbols.decide(subtract(self.expression, theirs), "==", answer)
        return self.symbols.memo[key]

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else equal ^ True

    def __hash__(self) -> int:
        return hash(int(self) if self.symbols.traced else self.expression)

    def __bool__(self) -> bool:
        return not self.__eq__(0)

    __add__, __radd__ = _arithmetic(operator.add, expressions.add)
    __sub__, __rsub__ = _arithmetic(operator.sub, subtract)
    __mul__, __rmul__ = _arithmetic(operator.mul, expressions.multiply)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, bounds.quotient)
    __mod__, __rmod__ = _arithmetic(operator.mod, bounds.remainder)
    __lt__, __le__ = _order(operator.lt, -1, 1), _order(operator.le, -1, 0)
    __gt__, __ge__ = _order(operator.gt, 1, 1), _order(operator.ge, 1, 0)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> int:
        return self

    def __abs__(self) -> int:
        return self.symbols.choose(self, self, -self)

    def __pow__(self, power: Any, *modulus: Any) -> Any:
        small = type(power) is int and 0 <= power <= 8 and not modulus
        return math.prod([self] * power) if small else _pinning(pow)(self, power, *modulus)

    __floor__ = __ceil__ = __trunc__ = __pos__
    __int__ = __index__
    __float__, __round__, __invert__ = _pinning(float), _pinning(round), _pinning(operator.invert)
    __repr__, __format__, __rpow__ = _pinning(repr), _pinning(format), _pinning(pow, True)
    __truediv__, __rtruediv__ = _pinning(operator.truediv), _pinning(operator.truediv, True)
    __lshift__, __rlshift__ = _pinning(operator.lshift), _pinning(operator.lshift, True)
    __rshift__, __rrshift__ = _pinning(operator.rshift), _pinning(operator.rshift, True)
    __and__ = __rand__ = _pinning(operator.and_)
    __or__ = __ror__ = _pinning(operator.or_)
    __xor__ = __rxor__ = _pinning(operator.xor)

    def __getattr__(self, name: str) -> Any:
        getattr(0, name)  # so that asking for what no integer has pins nothing
        return getattr(int(self), name)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return int, (int(self),)

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[int]]:
        return self.__reduce__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(int(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.symbols.call(function, *operands, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """NumPy must see real integers, or it would let them decide dtypes."""
        if not all(kind is Size or issubclass(kind, np.ndarray) for kind in types):
            return NotImplemented
        options = {name: int(x) if type(x) is Size else x for name, x in kwargs.items()}
        return self.symbols.call(getattr(function, "__wrapped__", function), *args, **options)


_equals = _pinning(operator.eq)
