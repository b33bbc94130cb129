"""The Symbol: some outputs of a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from treadle.compat._engine import (
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    PathLike,
    Shape,
    SpellingError,
    as_path,
    replacing,
)
from treadle.compat._gaps import Partial, lacking
from treadle.compat.mxnet import _names
from treadle.compat.mxnet._modes import taping
from treadle.compat.mxnet._operators import OPERATORS, find
from treadle.compat.mxnet.base import numeric_types
from treadle.compat.mxnet.ndarray import NDArray
from treadle.compat.mxnet.ndarray._calls import require_array, take_inputs
from treadle.compat.mxnet.symbol import _nodes, _running
from treadle.compat.mxnet.symbol._nodes import VARIABLE, Node, Output, ancestry, spell


def compose(
    operator_name: str, /, *args: Any, name: str | None = None, attr: Any = None, **attributes: Any
) -> Symbol:
    """A new node. Weights and labels that are not given become variables that are named after it."""
    operator, scope = find(operator_name), _names.current.scope
    given = take_inputs(operator, args, attributes)
    if operator.variadic:
        attributes["num_args"] = len(given)
    # None is left out, unless it says something else than the default, as `axis=None` does for a sort.
    meaningful = {key for key in operator.optional if operator.defaults.get(key) is not None}
    spelled = {
        key: spell(value)
        for key, value in attributes.items()
        if (value is not None or key in meaningful) and key != "ctx"
    }
    hints = {key: spell(value) for key, value in (attr or {}).items()}
    spelled = _nodes.marked(spelled) | _nodes.marked(hints, all_hints=True)
    node = Node(operator.name, scope.prefix + (name or scope.numbered(operator_name.lower())), spelled)
    implied = dict(enumerate(node.implied_inputs(), 1))
    for position, x in enumerate(given):
        if isinstance(x, Symbol) and len(x) == 1:
            node.operands += x._heads
        elif x is None and position in implied:
            node.operands.append(Output(Node(VARIABLE, f"{node.name}_{implied[position]}")))
        elif x is not None or operator.variadic or position < operator.fewest_inputs:
            raise ArgumentTypeError(
                f"{operator.name}: input {position} must be a Symbol of one output, not {x!r}"
            )
    return Symbol(_outputs(node))


def binary(name: str, lhs: Any, rhs: Any) -> Symbol:
    if isinstance(rhs, numeric_types):
        return compose(f"_{name}_scalar", lhs, scalar=rhs)
    if isinstance(lhs, numeric_types):
        prefix = "_" if name in ("plus", "mul", "maximum", "minimum") else "_r"
        return compose(f"{prefix}{name}_scalar", rhs, scalar=lhs)
    return compose(f"broadcast_{name}", lhs, rhs, name=_names.current.scope.numbered(f"_{name}"))


def _operators(name: str) -> tuple[Callable[[Symbol, Any], Symbol], Callable[[Symbol, Any], Symbol]]:
    return lambda self, other: binary(name, self, other), lambda self, other: binary(name, other, self)


def _outputs(node: Node) -> list[Output]:
    return [Output(node, number) for number in range(len(node.output_names()))]


class Symbol(Partial):
    def __init__(self, heads: Sequence[Output]) -> None:
        self._heads = list(heads)

    @property
    def name(self) -> str | None:
        """None for a group of several nodes' outputs."""
        return self._heads[0].node.name if len({head.node for head in self._heads}) == 1 else None

    def __repr__(self) -> str:
        return f"<Symbol {self.name or f'group {[head.node.name for head in self._heads]}'}>"

    def attr(self, key: str) -> str | None:
        attributes = self._heads[0].node.attributes
        return attributes.get(key, attributes.get(f"__{key}__"))

    def _variables(self) -> dict[str, Node]:
        return {node.name: node for node in ancestry(self._heads) if node.operator == VARIABLE}

    def list_inputs(self) -> list[str]:
        return list(self._variables())

    def list_auxiliary_states(self) -> list[str]:
        states = {state for node in ancestry(self._heads) for state in node.states()}
        return [name for name, node in self._variables().items() if node in states]

    def list_arguments(self) -> list[str]:
        states = set(self.list_auxiliary_states())
        return [name for name in self._variables() if name not in states]

    def list_outputs(self) -> list[str]:
        names = functools.cache(Node.output_names)
        return [
            names(node)[number] if number < len(names(node)) else f"{node.name}_output{number}"
            for node, number in self._heads
        ]

    def get_internals(self) -> Symbol:
        """Every variable and every output inside the graph. Index it by name, as in `["fc1_output"]`."""
        return Symbol([output for node in ancestry(self._heads) for output in _outputs(node)])

    def get_children(self) -> Symbol | None:
        operands = [x for node in dict.fromkeys(head.node for head in self._heads) for x in node.operands]
        return Symbol(operands) if operands else None

    def __len__(self) -> int:
        return len(self._heads)

    def __iter__(self) -> Iterator[Symbol]:
        return (Symbol([head]) for head in self._heads)

    def __getitem__(self, index: int | str | slice) -> Symbol:
        if isinstance(index, str):
            names = self.list_outputs()
            if names.count(index) != 1:
                raise ArgumentError(
                    f"{names.count(index)} outputs are named {index!r}; list_outputs() ends with {names[-3:]}"
                )
            index = names.index(index)
        if not isinstance(index, slice) and index not in range(-len(self), len(self)):
            raise BoundsError(f"{self} has {len(self)} outputs, so {index!r} is not one of them")
        return Symbol(self._heads[index] if isinstance(index, slice) else [self._heads[index]])

    def infer_shape(self, *args: Shape, **kwargs: Shape) -> tuple[list[Shape], list[Shape], list[Shape]]:
        """The shapes of the arguments, the outputs and the auxiliary states, from those of the inputs."""
        arguments = self.list_arguments()
        found, outputs = _running.infer(self._heads, dict(zip(arguments, args, strict=False)) | kwargs)
        return [found[x] for x in arguments], outputs, [found[x] for x in self.list_auxiliary_states()]

    def eval(self, ctx: Any = None, **kwargs: NDArray) -> list[NDArray]:
        with taping():
            values = {name: require_array(f"eval, for {name!r}", x)._tensor for name, x in kwargs.items()}
            results = _running.run(self._heads, values)
            return [NDArray(x.copy(), ctx) for x in results]

    def __call__(self, *args: Any, **inputs: Symbol) -> Symbol:
        """The same graph on other inputs, which are given by the names of its variables."""
        variables = self.list_inputs()
        if args or not all(
            k in variables and isinstance(x, Symbol) and len(x) == 1 for k, x in inputs.items()
        ):
            raise ArgumentError(f"{self}: pass Symbols of one output, by names such as {variables[:3]}")
        return self._substituted(inputs)

    def _substituted(self, inputs: Mapping[str, Symbol]) -> Symbol:
        """A copy of the graph that reads `inputs` in place of the variables of those names."""
        copies: dict[Node, Node] = {}

        def moved(output: Output) -> Output:
            node, number = output
            replaced = node.operator == VARIABLE and node.name in inputs
            return inputs[node.name]._heads[0] if replaced else Output(copies[node], number)

        for node in ancestry(self._heads):
            copies[node] = Node(node.operator, node.name, node.attributes, list(map(moved, node.operands)))
        return Symbol(list(map(moved, self._heads)))

    def tojson(self) -> str:
        return _nodes.write(self._heads)

    def save(self, fname: PathLike) -> None:
        with replacing(as_path("save", fname)) as draft:
            draft.write_text(self.tojson(), encoding="utf-8")

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        """Operators are also methods."""
        if name.startswith("_") or name not in OPERATORS:
            raise SpellingError(lacking(f"Symbol.{name}"))
        return functools.partial(compose, name, self)

    def reshape(self, *shape: Any, **options: Any) -> Symbol:
        return compose("reshape", self, *([shape] if len(shape) > 1 else shape), **options)

    def transpose(self, *axes: Any, **options: Any) -> Symbol:
        return compose("transpose", self, *([axes] if len(axes) > 1 else axes), **options)

    def astype(self, dtype: Any) -> Symbol:
        return compose("cast", self, dtype=dtype)

    def __neg__(self) -> Symbol:
        return compose("negative", self)

    def __bool__(self) -> bool:
        raise ArgumentTypeError("a Symbol has no value, and so no truth value; choose with F.where")

    __add__, __radd__ = _operators("plus")
    __sub__, __rsub__ = _operators("minus")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("div")
    __mod__, __rmod__ = _operators("mod")
    __pow__, __rpow__ = _operators("power")
    __eq__ = _operators("equal")[0]  # type: ignore[assignment]
    __ne__ = _operators("not_equal")[0]  # type: ignore[assignment]
    __lt__ = _operators("lesser")[0]
    __le__ = _operators("lesser_equal")[0]
    __gt__ = _operators("greater")[0]
    __ge__ = _operators("greater_equal")[0]
    __hash__ = object.__hash__
