"""A tree of layers with their parameters."""

from __future__ import annotations

import itertools
import json
import re
import textwrap
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

from treadle import FormatError
from treadle.compat._engine import (
    ArgumentTypeError,
    PathLike,
    UnsupportedError,
    as_path,
    replacing,
    reporting,
    trees,
)
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import _names
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.gluon._restoring import outline, read_named, restore, saved_paths
from treadle.compat.mxnet.gluon._summary import table
from treadle.compat.mxnet.gluon.parameter import Parameter, ParameterDict
from treadle.compat.mxnet.gluon.utils import HookHandle


class Block(Partial):
    """Subclass it and define `forward`. Blocks and parameters set as attributes become part of it."""

    _active = False
    _summarized = True

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        outer = _names.current.scope
        self._anonymous = prefix == ""
        own = f"{outer.numbered(self._alias())}_" if prefix is None else prefix
        if params is not None:
            self._params = ParameterDict(params.prefix, params)
        elif outer.params is not None:
            self._params = ParameterDict(outer.params.prefix + own, outer.params._shared)
        else:
            self._params = ParameterDict(own)
        self._scope = _names.Scope(outer.prefix + own, self._params)
        self._children: dict[str, Block] = {}
        self._reg_params: dict[str, Parameter] = {}
        self._forward_pre_hooks: dict[int, Callable[..., Any]] = {}
        self._forward_hooks: dict[int, Callable[..., Any]] = {}

    def _alias(self) -> str:
        return type(self).__name__.lower()

    @property
    def prefix(self) -> str:
        return self._scope.prefix

    _prefix = prefix

    @property
    def name(self) -> str:
        return self.prefix.removesuffix("_")

    @property
    def params(self) -> ParameterDict:
        """This block's own parameters, without those of its children."""
        return self._params

    def name_scope(self) -> AbstractContextManager[None]:
        """Blocks made inside it have this block's prefix before their own."""
        return nullcontext() if self._anonymous else self._scope.entered()

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Block | Parameter) and "_children" not in vars(self):
            raise ArgumentTypeError(f"{type(self).__name__}: call super().__init__() before setting {name}")
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
        elif isinstance(old := vars(self).get(name), Block | Parameter):
            raise ArgumentTypeError(
                f"{self.name}.{name} is a {type(old).__name__}, and cannot become a {type(value).__name__}"
            )
        super().__setattr__(name, value)

    def register_child(self, block: Block, name: str | None = None) -> None:
        if not isinstance(block, Block):
            raise ArgumentTypeError(
                f"{self.name}: a child must be a Block, not {block!r}; wrap it in nn.Lambda"
            )
        self._children[str(len(self._children)) if name is None else name] = block

    def _deferred(self, name: str, shape: tuple[int, ...], init: Any, **options: Any) -> Parameter:
        """A parameter whose extents of 0 are inferred from the first input."""
        return self.params.get(name, shape=shape, init=init, allow_deferred_init=True, **options)

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """The parameters of the whole tree, or those whose names start with a match of `select`."""
        self._warn_of_strays()
        found = ParameterDict(self.params.prefix)
        found.update({name: x for name, x in self.params.items() if re.match(select or "", name)})
        for child in self._children.values():
            found.update(child.collect_params(select))
        return found

    def _warn_of_strays(self) -> None:
        children = set(map(id, self._children.values()))
        for name, value in vars(self).items():
            inside = trees.flatten(value)[0] if isinstance(value, dict | list | tuple) else ()
            if any(isinstance(x, Block) and id(x) not in children for x in inside):
                warnings.warn(
                    f"the blocks in {type(self).__name__}.{name} are not its children, so they are neither "
                    "trained nor saved; put them in a Sequential, or call register_child",
                    stacklevel=4,
                )

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """Parameters by their paths in the tree, such as `4.0.weight`."""
        start = f"{prefix}." if prefix else ""
        found = {start + name: parameter for name, parameter in self._reg_params.items()}
        for name, child in self._children.items():
            found |= child._collect_params_with_prefix(start + name)
        return found

    def initialize(
        self, init: Any = None, ctx: Any = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def save_parameters(self, filename: PathLike, deduplicate: bool = False) -> None:
        paths = self._collect_params_with_prefix()
        if deduplicate:
            paths = {path: x for x, path in {x: path for path, x in paths.items()}.items()}
        nd.save(filename, {path: parameter._reduce() for path, parameter in paths.items()})

    def load_parameters(
        self,
        filename: PathLike,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Read parameters that are saved by path, by name, or by name without this block's prefix."""
        saved, targets = read_named(filename), self._collect_params_with_prefix()
        if saved.keys().isdisjoint(targets):
            named = dict(self.collect_params())
            shortened = {name.removeprefix(self.prefix): x for name, x in named.items()}
            targets = next((x for x in (named, shortened) if not saved.keys().isdisjoint(x)), targets)
        restore(targets, saved, filename, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)

    def save_params(self, filename: PathLike) -> None:
        """The older format, in which parameters go by name."""
        self.collect_params().save(filename, strip_prefix=self.prefix)

    load_params = load_parameters

    def save(self, prefix: PathLike) -> None:
        """Write PREFIX-model.params, and in PREFIX-model.json the names under which children are held."""
        self.save_parameters(f"{prefix}-model.params")
        with replacing(as_path("save", f"{prefix}-model.json")) as draft:
            draft.write_text(json.dumps(outline(self, itertools.count())), encoding="utf-8")

    def load(self, prefix: PathLike) -> None:
        """Read what `save` wrote into the same architecture, whatever its children are now called."""
        tree, weights = f"{prefix}-model.json", f"{prefix}-model.params"
        with reporting("read", tree):
            text = as_path("load", tree).read_bytes()
        try:
            targets = saved_paths(self, json.loads(text), itertools.count())
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise FormatError(f"{tree} does not describe this {type(self).__name__}: {error!r}") from None
        restore(targets, read_named(weights), weights, None, False, False, False, "current")

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def cast(self, dtype: Any) -> None:
        for child in self._children.values():
            child.cast(dtype)
        for parameter in self.params.values():
            parameter.cast(dtype)

    def apply(self, fn: Callable[[Block], Any]) -> Self:
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def register_forward_pre_hook(self, hook: Callable[[Block, Any], Any]) -> HookHandle:
        """Have `hook(block, inputs)` called before each `forward`."""
        return HookHandle().attach(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[[Block, Any, Any], Any]) -> HookHandle:
        """Have `hook(block, inputs, output)` called after each `forward`."""
        return HookHandle().attach(self._forward_hooks, hook)

    def _has_hooked_child(self) -> bool:
        return any(
            x._forward_hooks or x._forward_pre_hooks or (x._children and x._has_hooked_child())
            for x in self._children.values()
        )

    def summary(self, *inputs: Any) -> None:
        """Run on the inputs, and print each block's output shape and number of parameters."""
        print(table(self, inputs))

    def __call__(self, *args: Any) -> Any:
        for before in list(self._forward_pre_hooks.values()):
            before(self, args)
        output = self.forward(*args)
        for after in list(self._forward_hooks.values()):
            after(self, args, output)
        return output

    def forward(self, *args: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} must define forward")

    def _summary(self) -> str:
        lines = "".join(f"\n({name}): {child!r}" for name, child in self._children.items())
        return lines and f"{textwrap.indent(lines, '  ')}\n"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._summary()})"
