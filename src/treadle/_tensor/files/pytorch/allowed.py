"""The allow-list: each name that a PyTorch file may use, and what of ours stands for it.

Nothing is imported or looked up by a name from a file. Tensors are only described here, since the older
format has their bytes after the pickle.
"""

from __future__ import annotations

import math
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from treadle import _limits
from treadle._errors import FormatError, printable
from treadle._graph import dtypes
from treadle._graph.dtypes import DType
from treadle._tensor.files.pytorch.layouts import Layout, Storage, Window

Item = TypeVar("Item")

_DTYPES = {f"torch.{dtype.name}": dtype for dtype in dtypes.EVERY}
_STORAGES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Untyped": "uint8",
    "_Untyped": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_ADVICE = {
    ("sparse", "_get_layout"): "save its sparse tensors with to_dense()",
    ("qtensor", ".QInt", ".QUInt", "torch.per_"): "save its quantized tensors with dequantize()",
    ("torch.float", "torch.complex", "torch.bits"): "cast its tensors of that dtype to another",
    ("meta_tensor",): "a tensor on the meta device has no values to save",
    ("numpy.",): "save tensors and Python numbers in the place of NumPy's",
}
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_MOST_IN_KEY = _MOST_COLLISIONS = 64


@dataclass(frozen=True, eq=False)
class Name:
    """A class or a function. `meaning` is a storage's dtype, or else what to call in its place."""

    text: str
    meaning: DType | Callable[..., Any] | None


class Builder:
    """The values of one file. It keeps the work in proportion to the bytes that have been read."""

    def __init__(self, where: str) -> None:
        self.where, self.pickle_bytes = where, 0
        self.storages: dict[str, Storage] = {}
        self._objects = self._work = 0
        self._keys: dict[int, set[Any]] = {}
        self._calls: dict[str, Callable[..., Any] | None] = {
            "_codecs.encode": self._encoded,
            "builtins.bytearray": lambda data=b"": bytearray(self._copied(data, bytes)),
            "builtins.bytes": lambda: b"",
            "builtins.complex": lambda real, imaginary: complex(_a(float, real), _a(float, imaginary)),
            "builtins.frozenset": lambda items=(): frozenset(self._set(items)),
            "builtins.set": self._set,
            "collections.Counter": lambda counts: Counter(self._copied(counts, dict)),
            "collections.OrderedDict": self._ordered,
            "torch.Size": self._integers,
            "torch.Tensor": None,
            "torch._tensor._rebuild_from_type_v2": self._with_attributes,
            "torch._utils._rebuild_device_tensor_from_cpu_tensor": self._from_device,
            "torch._utils._rebuild_parameter": self._parameter,
            "torch._utils._rebuild_parameter_with_state": self._parameter,
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._typed_tensor,
            "torch.device": self._device,
            "torch.nn.parameter.Parameter": self._parameter,
        }

    def damaged(self, fault: str) -> FormatError:
        return FormatError(f"load: {self.where} is damaged: {fault}")

    def look_up(self, module: Any, name: Any) -> Name | DType:
        module = "builtins" if _a(str, module) == "__builtin__" else module
        text = f"{module[:200]}.{_a(str, name)[:200]}"
        if text in _DTYPES:
            return _DTYPES[text]
        if text in self._calls:
            return Name(text, self._calls[text])
        kind = _STORAGES.get(name.removesuffix("Storage")) if name.endswith("Storage") else None
        if module in ("torch", "torch.cuda", "torch.storage") and kind:
            return Name(text, _DTYPES[f"torch.{kind}"])
        advice = next((x for words, x in _ADVICE.items() if any(word in text for word in words)), None)
        raise FormatError(
            f"load: {self.where} uses {printable(text)}, but only dense tensors and plain containers are "
            f"loaded; in PyTorch, {advice or 'save a state_dict() and plain values, not the object itself'}"
        )

    def call(self, function: Any, arguments: Any) -> Any:
        if type(function) is not Name or not callable(function.meaning):
            raise TypeError("it calls what is no function")
        try:
            return function.meaning(*self._copied(arguments, tuple))
        except TypeError:
            raise self.damaged(f"it gives {function.text} the wrong arguments") from None

    def counted(self, made: Item) -> Item:
        self._objects += 1
        _limits.check_count(f"load: {self.where}", self._objects, "containers", _limits.MOST_CONTAINERS)
        return made

    def key(self, key: Item) -> Item:
        """One that is quick to hash and to compare, and that was not chosen to collide with many others."""
        parts: list[Any] = [key]
        for part in parts:
            if type(part) is tuple and len(parts) + len(part) <= _MOST_IN_KEY:
                parts += part
            elif not isinstance(part, _SCALARS):
                raise self.damaged("a key must be a number or text, or a short tuple of those")
            else:
                self._spend(part.__sizeof__() >> 7)
        if type(key) is not str:
            self._keys.setdefault(hash(key), set()).add(key)
            if len(self._keys[hash(key)]) > _MOST_COLLISIONS:
                raise self.damaged("too many of its keys have one hash")
        return key

    def storage(self, description: Any) -> Window:
        """The older format adds a sixth item, for a storage that is a part of another."""
        tag, kind, key, _device, count, *part = self._copied(description, tuple)
        dtype = _a(Name, kind).meaning
        if _a(str, tag) != "storage" or not isinstance(dtype, np.dtype) or len(_a(str, key)) > 200:
            raise TypeError("it refers to what is no storage")
        (count,) = self._integers([count])
        storage = self.storages.setdefault(key, Storage(dtype, count * dtype.itemsize))
        if storage.nbytes != count * dtype.itemsize:
            raise self.damaged(f"storage {key!r:.40} has two sizes")
        start, size = self._integers(self._copied(part[0], tuple)[1:]) if any(part) else (0, count)
        if start + size > count:
            raise self.damaged(f"a part of storage {key!r:.40} lies outside it")
        return Window(storage, dtype, start, size)

    def _spend(self, work: int) -> None:
        """A pickle can name one large value many times, at two bytes each."""
        self._work += work
        if self._work > 4 * self.pickle_bytes + (1 << 16):
            raise self.damaged("it copies the same values over and over")

    def _copied(self, items: Any, kind: Any) -> Any:
        self._spend(len(_a(kind, items)))
        return items

    def _integers(self, items: Any) -> tuple[int, ...]:
        if not all(type(x) is int and 0 <= x < 1 << 63 for x in self._copied(items, tuple | list)):
            raise self.damaged("a size, a stride or an offset is not an integer from 0 to 2**63")
        return tuple(items)

    def _encoded(self, text: Any, encoding: Any) -> bytes:
        """This is how protocol 2 spells bytes."""
        if _a(str, encoding) not in ("latin1", "latin-1"):
            raise TypeError
        return str.encode(self._copied(text, str), "latin-1")

    def _set(self, items: Any = ()) -> set[Any]:
        return set(map(self.key, self._copied(items, list | tuple)))

    def _ordered(self, pairs: Any = ()) -> OrderedDict[Any, Any]:
        listed = [_a(list | tuple, pair) for pair in self._copied(pairs, list | tuple)]
        return OrderedDict((self.key(key), item) for key, item in listed)

    def _device(self, kind: Any, index: Any = None) -> str:
        return self._copied(kind, str) + ("" if index is None else f":{self._integers([index])[0]}")  # type: ignore[no-any-return]

    def _tensor(
        self,
        window: Any,
        offset: Any,
        shape: Any,
        strides: Any,
        trained: Any = False,
        _hooks: Any = None,
        flags: Any = None,
    ) -> Layout:
        subject = f"load: {self.where}"
        (offset,), shape, strides = map(self._integers, ([offset], shape, strides))
        _limits.check_rank(f"{subject} has a tensor that", len(shape), _limits.MOST_STORED_AXES)
        if math.prod(filter(None, shape)) > _limits.MOST_ELEMENTS:
            raise FormatError(
                f"{subject} has a tensor of shape {shape}; the limit is {_limits.MOST_ELEMENTS:,} elements"
            )
        if len(shape) != len(strides):
            raise self.damaged(f"a tensor of shape {shape} has {len(strides)} strides")
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if last >= _a(Window, window).size and 0 not in shape:
            raise self.damaged(
                f"a tensor of shape {shape} and strides {strides}, from element {offset:,} on, "
                f"runs past the end of a storage of {window.size:,}"
            )
        marks = [bool(_a(dict, flags or {}).get(name)) for name in ("neg", "conj")]
        return Layout(
            window.storage, window.dtype, window.start + offset, shape, strides, bool(trained), *marks
        )

    def _typed_tensor(self, window: Any, *arguments: Any) -> Layout:
        """The newer dtypes have a storage of bytes."""
        offset, shape, strides, trained, hooks, dtype, *flags = arguments
        if not isinstance(dtype, np.dtype) or _a(Window, window).start:
            raise TypeError
        window = Window(window.storage, dtype, 0, window.size * window.dtype.itemsize // dtype.itemsize)
        return self._tensor(window, offset, shape, strides, trained, hooks, *flags)

    def _parameter(
        self, tensor: Any, trained: Any = True, _hooks: Any = None, _attributes: Any = None
    ) -> Layout:
        return replace(_a(Layout, tensor), requires_grad=bool(trained))  # type: ignore[no-any-return]

    def _from_device(self, tensor: Any, _dtype: Any, _device: Any, trained: Any) -> Layout:
        return self._parameter(tensor, trained)

    def _with_attributes(self, function: Any, kind: Any, arguments: Any, _attributes: Any) -> Layout:
        if "._utils._rebuild" not in _a(Name, function).text or not _a(Name, kind).text.endswith(
            ("Tensor", "Parameter")
        ):
            raise TypeError
        return _a(Layout, self.call(function, arguments))  # type: ignore[no-any-return]


def _a(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"a {type(value).__name__} is out of place")
    return value
