"""IOBinding: a session's inputs and outputs, named once for many runs."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle._errors import ArgumentError, ArgumentTypeError, TreadleError
from treadle._storage import Array
from treadle.compat.onnxruntime._devices import OrtDevice, get_ort_device_type, require_cpu
from treadle.compat.onnxruntime._elements import as_given, at_address
from treadle.compat.onnxruntime._exceptions import CallError, Status
from treadle.compat.onnxruntime._options import RunOptions
from treadle.compat.onnxruntime._values import OrtValue, OrtValueVector

if TYPE_CHECKING:
    from treadle.compat.onnxruntime._engine import Engine
    from treadle.compat.onnxruntime._session import Session

IN_PLACE_FROM = 1 << 18
"""Fewer bytes of results are copied, which costs less than arranging to write them in place."""


class IOBinding:
    """Inputs are read in place at each run. An output goes to its buffer, or to where the last run put it."""

    def __init__(self, session: Session) -> None:
        self._session: Engine = getattr(session, "_sess", session)  # type: ignore[arg-type]
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._given: set[str] = set()
        """The outputs whose memory the user chose."""

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        if not isinstance(arr_on_cpu, np.ndarray | OrtValue):
            raise CallError(f"input {name!r} must be bound to an array, not a {type(arr_on_cpu).__name__}")
        self._bind_input(name, arr_on_cpu._content if isinstance(arr_on_cpu, OrtValue) else arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self._bind_input(name, at_address(buffer_ptr, shape, element_type))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_input(name, _checked(ortvalue)._content)

    def _bind_input(self, name: str, content: Any) -> None:
        if name not in self._session.inputs:
            raise CallError(f"cannot bind {name!r}: the model's inputs are {list(self._session.inputs)}")
        self._inputs[name] = content

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            get_ort_device_type(device_type)  # where it is absent, onnxruntime also keeps the result
            self._outputs[name] = OrtValue._of(None)
            self._given.discard(name)
        elif element_type is None or shape is None:
            raise ArgumentError(f"output {name!r}: buffer_ptr needs element_type and shape")
        else:
            require_cpu(device_type)
            self.bind_ortvalue_output(name, OrtValue._of(at_address(buffer_ptr, shape, element_type)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if not _checked(ortvalue).numpy().flags.writeable:
            raise CallError(f"output {name!r} cannot be bound to a read-only array")
        self._outputs[name] = ortvalue
        self._given.add(name)

    def synchronize_inputs(self) -> None:
        """No effect: the CPU has no queue."""

    def synchronize_outputs(self) -> None:
        """No effect: the CPU has no queue."""

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._given.clear()

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return list(self._outputs.values())

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [as_given(copy.deepcopy(value._content)) for value in self._outputs.values()]

    @property
    def _iobinding(self) -> SessionIOBinding:
        native = SessionIOBinding.__new__(SessionIOBinding)
        native.__dict__ = self.__dict__
        return native

    def _run(self, options: RunOptions | None) -> None:
        if not (names := list(self._outputs)):
            raise CallError("no output is bound; call bind_output first")
        try:
            results = dict(
                zip(names, self._session.run(names, self._inputs, options, self._places()), strict=True)
            )
        except TreadleError as error:
            if not isinstance(error, Status | ArgumentError):
                raise
            raise CallError(f"Error in execution: {error}") from None
        fitting = {name for name in names if _alike(self._outputs[name]._content, results[name])}
        for name in self._given - fitting:
            bound, result = self._outputs[name], self._session.value(name, results[name])
            shape = result.shape() if result.is_tensor() else ""
            raise CallError(
                f"output {name!r} is {result.data_type()}{shape}, "
                f"but is bound to {bound.data_type()}{bound.shape()}"
            )
        for name, result in results.items():
            if name not in fitting:
                self._outputs[name] = self._session.value(name, result)
            elif result is not self._outputs[name]._content:
                self._outputs[name]._content[...] = result

    def _places(self) -> list[Array | None]:
        """The outputs' buffers, less those that a kernel cannot write while it reads the inputs."""
        outputs, inputs = [x._content for x in self._outputs.values()], list(self._inputs.values())
        arrays = [x for x in outputs if isinstance(x, np.ndarray)]
        if sum(x.nbytes for x in arrays) < IN_PLACE_FROM or not all(type(x) is np.ndarray for x in inputs):
            return []
        shared = _overlapping([*arrays, *inputs])
        return [
            x if type(x) is np.ndarray and x.flags.carray and id(x) not in shared else None for x in outputs
        ]


class SessionIOBinding(IOBinding):
    """onnxruntime's native class, which takes a device in place of its type and number."""

    def bind_input(self, name: str, source: Array | OrtDevice, *memory: Any) -> None:  # type: ignore[override]
        if isinstance(source, OrtDevice):
            require_cpu(source)
            super().bind_input(name, "cpu", 0, *memory)
        else:
            self.bind_cpu_input(name, source)

    def bind_output(self, name: str, device: OrtDevice, *memory: Any) -> None:  # type: ignore[override]
        if memory:
            require_cpu(device)
        super().bind_output(name, "cpu", 0, *memory)

    def get_outputs(self) -> OrtValueVector:
        return self.get_outputs_as_ortvaluevector()


def _overlapping(arrays: Sequence[Array]) -> set[int]:
    """The ids of those whose span of memory meets another's."""
    found: set[int] = set()
    reach = farthest = 0
    for start, end, key in sorted((*byte_bounds(x), id(x)) for x in arrays if x.size):
        if start < reach:
            found |= {key, farthest}
        reach, farthest = max((reach, farthest), (end, key))
    return found


def _alike(a: Any, b: Any) -> bool:
    return (
        isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and (a.shape, a.dtype) == (b.shape, b.dtype)
    )


def _checked(value: OrtValue) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise ArgumentTypeError(f"expected an OrtValue, not {type(value).__name__}; see ortvalue_from_numpy")
    return value
