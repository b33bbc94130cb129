"""Taking back a step that leaves a model or its optimizer with values that are not finite."""

from __future__ import annotations

from collections.abc import Iterator

import treadle as tr
from treadle._graph.dtypes import is_float
from treadle._tensor.tensor import Tensor
from treadle.nn import Module
from treadle.nn._rollback import Rollback
from treadle.optim import Optimizer


class Inspector:
    """Looks at what a step wrote. Finite gradients prove nothing, since an update can overflow."""

    def __init__(self, model: Module, optimizer: Optimizer) -> None:
        self._modules, self._optimizer = list(model.named_modules()), optimizer
        self._names: dict[Tensor, str] = {x: repr(name) for name, x in model.named_parameters()}
        self._are_finite = tr.jit(_are_finite)

    def remember(self) -> Rollback:
        state = self._optimizer.state
        parameters = dict(enumerate([*self._names, *self._optimizer._parameters()]))
        return Rollback([parameters, state, *state.values(), *(x._buffers for _, x in self._modules)])

    @tr.no_grad()
    def spoiled(self, before: Rollback) -> str | None:
        """A tensor that has a new NaN or infinity. One that was there, as in a mask, is meant."""
        old = before.values
        written = {
            x: name
            for name, x in self._tensors()
            if is_float(x.dtype) and (x not in old or x._node is not old[x]._node)
        }
        verdicts = self._are_finite(*written).tolist() if written else []
        for (x, name), finite in zip(written.items(), verdicts, strict=True):
            if not finite and (x not in old or not _is_no_worse(x, old[x])):
                return name
        return None

    def _tensors(self) -> Iterator[tuple[str, Tensor]]:
        for path, module in self._modules:
            for name, buffer in module._buffers.items():
                if buffer is not None:
                    yield repr(f"{path}.{name}" if path else name), buffer
        for x in dict.fromkeys([*self._names, *self._optimizer._parameters()]):
            yield (name := self._names.get(x, "a parameter")), x
            for key, value in self._optimizer.state.get(x, {}).items():
                if isinstance(value, Tensor):
                    yield f"the optimizer's {key!r} for {name}", value


def _are_finite(*tensors: Tensor) -> Tensor:
    return tr.stack([tr.asarray(tr.isfinite(x).all(), device=tensors[0].device) for x in tensors])


def _is_no_worse(new: Tensor, old: Tensor) -> bool:
    return new.shape == old.shape and bool((tr.isfinite(new) | (new == old) | tr.isnan(old)).all())
