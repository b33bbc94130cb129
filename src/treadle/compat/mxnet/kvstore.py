"""A store of arrays by key, within one process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.compat._engine import PathLike, as_path, replacing, reporting
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet import autograd
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.base import MXNetError, NotImplementedByTreadle, as_list
from treadle.compat.mxnet.optimizer import Updater, get_updater

__all__ = ["KVStore", "create"]

Key = int | str


class KVStore(Partial):
    """Each call takes a key with an array or a list of them, or a list of keys with a list of those."""

    rank, num_workers = 0, 1

    def __init__(self, name: str = "local") -> None:
        if not name.lower().startswith(("local", "device", "nccl")):
            raise NotImplementedByTreadle(f"the kvstore {name!r} is not implemented; use 'local' or 'device'")
        self.type = name
        self._arrays: dict[Key, nd.NDArray] = {}
        self._updater: Any = None

    def _grouped(self, key: Any, value: Any, known: bool = True) -> dict[Key, list[nd.NDArray]]:
        keys, groups = as_list(key), dict[Key, list[nd.NDArray]]()
        values = value if isinstance(key, list | tuple) else [value]
        if len(keys) != len(values) or len({isinstance(x, str) for x in (*keys, *[*self._arrays][:1])}) > 1:
            raise MXNetError(
                "kvstore: needs a value for each key, and keys that are all integers or all strings"
            )
        for each, arrays in zip(keys, values, strict=True):
            if (each in self._arrays) != known:
                raise MXNetError(
                    f"kvstore: key {each!r} has {'not ' if known else 'already '}been initialized"
                )
            groups.setdefault(each, []).extend(as_list(arrays))
        return groups

    def init(self, key: Any, value: Any) -> None:
        self._arrays |= {each: x[0].detach().copy() for each, x in self._grouped(key, value, False).items()}

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """The sum of a key's arrays goes to the updater. Without one, it takes the stored value's place."""
        with autograd.pause():
            for each, arrays in self._grouped(key, value).items():
                if self._updater is None:
                    nd.op.add_n(*arrays).copyto(self._arrays[each])
                else:
                    self._updater(each, nd.op.add_n(*arrays), self._arrays[each])

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        with autograd.pause():
            for each, arrays in self._grouped(key, out).items():
                for array in arrays:
                    self._arrays[each].copyto(array)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        self.push(key, value)
        self.pull(key, value if out is None else out)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        self.init(key, value)
        self.pull(key, out)

    def set_optimizer(self, optimizer: Any) -> None:
        self._set_updater(get_updater(optimizer))

    def _set_updater(self, updater: Callable[[Key, nd.NDArray, nd.NDArray], None]) -> None:
        self._updater = updater

    def _stateful(self) -> Any:
        if not isinstance(self._updater, Updater):
            raise MXNetError("kvstore: call set_optimizer first")
        return self._updater

    def save_optimizer_states(self, fname: PathLike, dump_optimizer: bool = False) -> None:
        with replacing(as_path("save_optimizer_states", fname)) as draft:
            draft.write_bytes(self._stateful().get_states(dump_optimizer))

    def load_optimizer_states(self, fname: PathLike) -> None:
        with reporting("read", fname):
            self._stateful().set_states(as_path("load_optimizer_states", fname).read_bytes())


def create(name: str = "local") -> KVStore:
    return KVStore(name)


explain_module(__name__, "kvstore")
