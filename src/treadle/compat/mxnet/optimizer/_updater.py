"""An optimizer with the states of its parameters."""

from __future__ import annotations

from typing import Any

import treadle as tr
from treadle import FormatError
from treadle.compat._engine import trees
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import autograd
from treadle.compat.mxnet.ndarray import NDArray
from treadle.compat.mxnet.optimizer import _saving
from treadle.compat.mxnet.optimizer._base import Index, Optimizer


def arrays_in(state: Any) -> list[NDArray]:
    return [x for x in trees.flatten(state)[0] if isinstance(x, NDArray)]


class Updater(Partial):
    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Index, Any] = {}
        self._unplaced: set[Index] = set()

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        """Update one weight. Lists of indices, gradients and weights are updated by one plan."""
        several = isinstance(index, list | tuple)
        written: list[NDArray] = []
        with autograd.pause():
            for key, gradient, value in (
                zip(index, grad, weight, strict=True) if several else [(index, grad, weight)]
            ):
                state = self._state(key, value)
                self.optimizer.update_multi_precision(key, value, gradient, state)
                written += [value, *arrays_in(state)]
        tr.eval([x._tensor for x in written])

    def _state(self, index: Index, weight: NDArray) -> Any:
        if index not in self.states:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        elif index in self._unplaced:
            self.states[index] = self._fitted(self.states[index], index, weight)
            self._unplaced.remove(index)
        return self.states[index]

    def _fitted(self, saved: Any, index: Index, weight: NDArray) -> Any:
        """A loaded state, checked against a new one, and in that one's dtypes and context."""
        fresh = self.optimizer.create_state_multi_precision(index, weight)
        targets, sources = arrays_in(fresh), arrays_in(saved)
        flat = isinstance(saved, _saving.Flat)
        if flat and self.optimizer._has_master(weight) and not self.optimizer._master_position:
            targets.append(targets.pop(0))
        if [x.shape for x in targets] != [x.shape for x in sources]:
            kind = type(self.optimizer).__name__
            raise FormatError(f"what was loaded for {index!r} is not the state of {kind} for {weight.shape}")
        copies = {id(x): x.copyto(target) for x, target in zip(sources, targets, strict=True)}
        return fresh if flat else trees.map_leaves(lambda x: copies.get(id(x), x), saved)

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The bytes of a .params file. With `dump_optimizer`, it has the settings and the counts too."""
        return _saving.dumps(self.states, self.optimizer if dump_optimizer else None)

    def set_states(self, states: bytes) -> None:
        """Take what `get_states` gave, here or in MXNet."""
        self._load(states, {})

    def _load(self, data: bytes, weights: dict[Index, NDArray]) -> None:
        """The states of known `weights` are checked now, before anything changes."""
        states, settings = _saving.loads(data)
        twin = Updater(_saving.restored(self.optimizer, settings))
        twin.states, twin._unplaced = states, set(states)
        with autograd.pause():
            for index in states.keys() & weights.keys():
                twin._state(index, weights[index])
        self.states, self._unplaced = twin.states, twin._unplaced
        vars(self.optimizer).update(vars(twin.optimizer))


def get_updater(optimizer: Optimizer) -> Updater:
    return Updater(optimizer)
