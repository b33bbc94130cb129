"""Following a pickle's instructions, as far as they describe data.

Python's unpickler is not used, even with its hooks: a few bytes can make it allocate gigabytes, or hash a
tuple so deep that the interpreter crashes. `pickletools` only splits the bytes into instructions.
"""

import pickletools
from collections import OrderedDict
from typing import IO, Any

from treadle._errors import TreadleError
from treadle._tensor.files.pytorch.allowed import Builder

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    "BYTEARRAY8",
}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set, "EMPTY_TUPLE": tuple}
_OPERANDS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
"""The instructions that take so many items, where their kin take all since the last mark."""


class _Bounded:
    """A length in a pickle is not believed until the bytes are seen to be there."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self.left = file, max(size, 0)

    def read(self, size: int) -> bytes:
        return self._counted(self._file.read(min(size, self.left)))

    def readline(self) -> bytes:
        return self._counted(self._file.readline(min(self.left, 1 << 16)))

    def _counted(self, data: bytes) -> bytes:
        self.left -= len(data)
        return data


def interpret(file: IO[bytes], size: int, builder: Builder) -> Any:
    """The value of the pickle that starts where `file` stands, and ends within `size` bytes."""
    machine, source, earlier = _Machine(builder), _Bounded(file, size), builder.pickle_bytes
    try:
        for instruction, argument, _ in pickletools.genops(source):  # type: ignore[arg-type]
            builder.pickle_bytes = earlier + size - source.left
            machine.step(instruction.name, argument)
        (value,) = machine.stack
    except TreadleError:
        raise
    except (ValueError, LookupError, TypeError, OverflowError, Warning) as error:
        fault = f"is malformed ({str(error)[:80]})" if source.left else "is truncated, malformed or too long"
        raise builder.damaged(f"its pickle {fault}") from None
    return value


class _Machine:
    def __init__(self, builder: Builder) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._builder = builder

    def step(self, name: str, argument: Any) -> None:
        stack, builder = self.stack, self._builder
        if name in _LITERALS:
            stack.append(argument)
            return
        match name:
            case "BINPUT" | "LONG_BINPUT" | "PUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument % (1 << 32)] = stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "NEWTRUE" | "NEWFALSE":
                stack.append(name == "NEWTRUE")
            case "STRING" | "BINSTRING" | "SHORT_BINSTRING":  # Python 2's, which PyTorch takes for UTF-8
                stack.append(argument.encode("latin-1").decode())
            case "EMPTY_LIST" | "EMPTY_DICT" | "EMPTY_SET" | "EMPTY_TUPLE":
                stack.append(builder.counted(_EMPTY[name]()))
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(builder.counted(tuple(self._operands(name))))
            case "LIST":
                stack.append(builder.counted(self._operands(name)))
            case "FROZENSET":
                stack.append(builder.counted(frozenset(map(builder.key, self._operands(name)))))
            case "APPEND" | "APPENDS":
                items = self._operands(name)
                self._top(list).extend(items)
            case "ADDITEMS":
                items = self._operands(name)
                self._top(set).update(map(builder.key, items))
            case "SETITEM" | "SETITEMS" | "DICT":
                items = self._operands(name)
                if name == "DICT":
                    stack.append(builder.counted({}))
                target = self._top(dict)
                for key, item in zip(items[::2], items[1::2], strict=True):
                    target[builder.key(key)] = item
            case "GLOBAL" | "INST":
                stack.append(builder.look_up(*argument.split(" ", 1)))
                if name == "INST":
                    raise ValueError("an instance of the old kind")
            case "STACK_GLOBAL":
                stack.append(builder.look_up(*self._popped(2)))
            case "BINPERSID":
                stack.append(builder.counted(builder.storage(stack.pop())))
            case "REDUCE" | "NEWOBJ":
                stack.append(builder.counted(builder.call(*self._popped(2))))
            case "BUILD":  # a state dict keeps the versions of its layers in an attribute
                state = stack.pop()
                target = self._top(OrderedDict)
                if isinstance(state, dict) and state.get("_metadata") is not None:
                    target._metadata = state["_metadata"]
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"it has the instruction {name}, which plain data does not need")

    def _operands(self, name: str) -> list[Any]:
        return self._popped(_OPERANDS[name] if name in _OPERANDS else len(self.stack) - self._marks.pop())

    def _popped(self, count: int) -> list[Any]:
        if not 0 <= count <= len(self.stack):
            raise ValueError("an instruction lacks operands")
        items = self.stack[(start := len(self.stack) - count) :]
        del self.stack[start:]
        return items

    def _top(self, kind: type) -> Any:
        if not isinstance(top := self.stack[-1], kind):
            raise TypeError(f"a {kind.__name__} is expected")
        return top
