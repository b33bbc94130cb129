"""Making nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.compat._engine import ArgumentTypeError
from treadle.compat.mxnet._names import current
from treadle.compat.mxnet._operators import Operator
from treadle.compat.mxnet.symbol._nodes import VARIABLE, Node, Output, marked, spell

_FIRST_VALUES = {
    "moving_mean": '["zero", {}]',
    "moving_var": '["one", {}]',
    "LeakyReLU gamma": '["Constant", {"value": 0.25}]',
    "UpSampling weight": '["bilinear", {}]',
}


def variable(name: str, attributes: Mapping[str, Any]) -> Output:
    if not isinstance(name, str):
        raise ArgumentTypeError(f"a variable's name is a string, not {name!r}")
    spelled = {key: spell(value) for key, value in {**current.attributes, **attributes}.items()}
    return Output(Node(VARIABLE, name, marked(spelled)))


def operation(
    operator: Operator,
    name: str,
    given: Sequence[Output | None],
    attributes: dict[str, Any],
    hints: Mapping[str, Any],
) -> Node:
    """Inputs that are not given become variables, which are named after the node and get its hints."""
    # None is left out, unless it says something else than the default, as `axis=None` does for a sort.
    meaningful = {key for key in operator.optional if operator.defaults.get(key) is not None}
    spelled = {
        key: str(value) if operator.name == "Custom" else spell(value)
        for key, value in attributes.items()
        if (value is not None or key in meaningful) and key != "ctx"
    }
    hinted = {key: spell(value) for key, value in {**current.attributes, **hints}.items()}
    node = Node(operator.name, name, marked(hinted, all_hints=True) | marked(spelled))
    slots = node.definition.slots(node.arguments)
    if operator.variadic:
        slots = slots or [f"arg{n}" for n in range(len(given) or int(attributes.get("num_args", 0)))]
        inputs = dict(zip(slots, given, strict=False))
        node.attributes["num_args"] = str(1 if slots[:1] == ["data"] else len(slots))
    else:
        inputs = {key: x for key, x in zip(operator.inputs, given, strict=True) if x is not None}
    # Inputs close up where an optional one is not read, so one by position may have the next one's name.
    spare = [x for key, x in inputs.items() if x is not None and key not in slots]
    inherited = {key: text for key, text in node.attributes.items() if key.startswith("__")}
    for slot in slots:
        first = _FIRST_VALUES.get(slot) or _FIRST_VALUES.get(f"{operator.name} {slot}")
        made = Node(VARIABLE, f"{name}_{slot}", ({"__init__": first} if first else {}) | inherited)
        node.operands.append(inputs.get(slot) or (spare.pop(0) if spare else Output(made)))
    node.operands += spare
    return node
