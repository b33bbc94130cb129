"""Loops and conditions of symbols: nodes that hold graphs."""

from collections.abc import Callable, Sequence
from typing import Any

from treadle.compat._engine import ArgumentError, ArgumentTypeError, trees
from treadle.compat.mxnet import _names
from treadle.compat.mxnet.attribute import AttrScope
from treadle.compat.mxnet.base import as_list
from treadle.compat.mxnet.ndarray._control import listed, most_turns
from treadle.compat.mxnet.symbol._nodes import VARIABLE, Node, Output, copied, spell, variables
from treadle.compat.mxnet.symbol._symbol import Symbol, compose

_MARK = "__subgraph_name__"


class UnreadInputError(ArgumentError, AssertionError):
    """MXNet asserts this."""


def _flat(nested: Any) -> tuple[list[Output], Any]:
    """The outputs of nested symbols, and how to nest others alike. A group counts as a list."""
    grouped = trees.map_leaves(
        lambda x: list(x) if isinstance(x, Symbol) and len(x) > 1 else x,
        [] if nested is None else listed(nested),
    )
    leaves, outline = trees.flatten(grouped)
    if not all(isinstance(x, Symbol) for x in leaves):
        raise ArgumentTypeError(
            f"a loop or a condition takes Symbols or nested lists of them, not {nested!r}"
        )
    return [x._heads[0] for x in leaves], outline


def _nested(outline: Any, outputs: Sequence[Output]) -> Any:
    return trees.unflatten(outline, [Symbol([x]) for x in outputs])


class _Body:
    """What a function makes of stand-ins for some operands, cut loose from the graph around it."""

    def __init__(self, name: str, moving: Sequence[Output], function: Callable[[list[Output]], Any]) -> None:
        outer = _names.current.attributes.get(_MARK)
        name = name if outer is None else f"{outer}${name}"
        AttrScope._subgraph_names[name] += 1
        self._name = f"{name}{AttrScope._subgraph_names[name] - 1}"
        self._own = [self._variable(f"{x.node.name}-{number}") for number, x in enumerate(moving)]
        self._lifted = {x: x for x in self._own}
        with AttrScope(**{_MARK: self._name}):
            parts = [_flat(part) for part in function(self._own)]
            self.counts, self.outlines = [len(part) for part, _ in parts], [outline for _, outline in parts]
            heads = [compose("identity", Symbol([x]))._heads[0] for part, _ in parts for x in part]
        self.heads = copied(heads, self._stand_in)

    def _variable(self, name: str) -> Output:
        return Output(Node(VARIABLE, f"{self._name}-{name}"))

    def _stand_in(self, output: Output) -> Output | None:
        node = output.node
        if node.operator != VARIABLE and node.attributes.get(_MARK) == self._name:
            return None
        if output not in self._lifted:
            self._lifted[output] = self._variable(f"{node.name}-{len(self._lifted)}")
        return self._lifted[output]

    def places(self, operands: list[Output]) -> list[int]:
        """Which operand each variable stands for. `operands` has the moving ones, and gets the rest."""
        origins = {inner: outer for outer, inner in self._lifted.items()}
        places = []
        for inner in map(Output, variables(self.heads)):
            if inner in self._own:
                places.append(self._own.index(inner))
                continue
            if origins[inner] not in operands[len(self._own) :]:
                operands.append(origins[inner])
            places.append(operands.index(origins[inner], len(self._own)))
        return places

    def check_reads(self) -> None:
        """The format has no place for a moving operand that the body leaves unread."""
        read = set(variables(self.heads))
        if unread := [number for number, x in enumerate(self._own) if x.node not in read]:
            raise UnreadInputError(f"{self._name}: the body must use all its inputs, but leaves out {unread}")


def _node(operator: str, operands: list[Output], bodies: list[_Body], **attributes: Any) -> list[Output]:
    attributes |= {"num_args": len(operands) + len(bodies), "num_outputs": len(bodies[-1].heads)}
    spelled = {key: spell(x) for key, x in attributes.items()}
    hints = {key: x for key, x in _names.current.attributes.items() if key.startswith("__")}
    name = _names.current.scope.get(None, operator)
    return Node(operator, name, spelled | hints, operands, [body.heads for body in bodies]).outputs()


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str = "foreach") -> Any:
    """Run `outputs, states = body(row, states)` for each row. Gives stacked outputs and last states."""
    (rows, row_outline), (states, state_outline) = _flat(data), _flat(init_states)
    operands, start, end = rows + states, len(rows), len(rows) + len(states)
    graph = _Body(
        name, operands, lambda x: body(_nested(row_outline, x[:start]), _nested(state_outline, x[start:]))
    )
    if graph.outlines[1] != state_outline:
        raise ArgumentError("foreach: the body must return states that are nested like init_states")
    graph.check_reads()
    places = graph.places(operands)
    order, count = sorted(range(len(places)), key=places.__getitem__), graph.counts[0]
    wiring = {"in_data_locs": order[:start], "in_state_locs": order[start:end], "remain_locs": order[end:]}
    results = _node("_foreach", operands, [graph], num_out_data=count, **wiring)
    return _nested(graph.outlines[0], results[:count]), _nested(state_outline, results[count:])


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: Any = None,
    name: str = "while_loop",
) -> Any:
    """Run `outputs, loop_vars = func(*loop_vars)` while `cond(*loop_vars)`. Stacks are padded with zeros."""
    most, (operands, outline) = most_turns(max_iterations, loop_vars), _flat(loop_vars)
    moving = len(operands)
    test = _Body(f"{name}_cond", operands, lambda x: [cond(*as_list(_nested(outline, x)))])
    step = _Body(f"{name}_func", operands, lambda x: func(*as_list(_nested(outline, x))))
    if test.counts != [1] or step.counts[1:] != [moving]:
        raise ArgumentError(f"while_loop: cond must return one Symbol, and func {moving} loop variables")
    step.check_reads()
    tested, read, count = test.places(operands), step.places(operands), step.counts[0]
    wiring = {
        "cond_input_locs": tested,
        "func_input_locs": read,
        "func_var_locs": [*map(read.index, range(moving))],
    }
    results = _node("_while_loop", operands, [test, step], max_iterations=most, num_out_data=count, **wiring)
    return _nested(step.outlines[0], results[:count]), _nested(outline, results[count:])


def cond(pred: Symbol, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond") -> Any:
    def body(side: str, function: Callable[[], Any]) -> _Body:
        return _Body(f"{name}_{side}", [], lambda _: [function()])

    bodies = {
        "cond": body("pred", lambda: pred),
        "then": body("then", then_func),
        "else": body("else", else_func),
    }
    if bodies["cond"].counts != [1] or bodies["then"].counts != bodies["else"].counts:
        raise ArgumentError("cond: needs one predicate, and as many outputs from each branch")
    operands: list[Output] = []
    wiring = {f"{side}_input_locs": x.places(operands) for side, x in bodies.items()}
    return _nested(bodies["then"].outlines[0], _node("_cond", operands, [*bodies.values()], **wiring))
