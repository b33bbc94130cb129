"""The table that `Block.summary` prints."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from treadle.compat._engine import trees
from treadle.compat.mxnet.gluon._errors import insist
from treadle.compat.mxnet.ndarray import NDArray
from treadle.compat.mxnet.symbol import Symbol

if TYPE_CHECKING:
    from treadle.compat.mxnet.gluon._block import Block
    from treadle.compat.mxnet.gluon.parameter import Parameter

_ROW = "{:>20}  {:>42} {:>15}"


def _shapes(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_shapes, value))
    return value.shape if isinstance(value, NDArray) else value


def _row(title: str, value: Any, size: int) -> str:
    text = str(shapes := _shapes(value))
    return _ROW.format(title, text[1:-1] if isinstance(shapes, list) else text, size)


def table(network: Block, inputs: tuple[Any, ...]) -> str:
    rows = [_row("Input", inputs, 0)]
    uses: list[Parameter] = []

    def note(block: Block, _: Any, outputs: Any) -> None:
        if not any(isinstance(x, Symbol) for x in trees.flatten(outputs)[0]):  # or shapes are being inferred
            uses.extend(own := list(block.params.values()))
            rows.append(_row(f"{type(block).__name__}-{len(rows)}", outputs, _size(own)))

    blocks: list[Block] = []
    network.apply(blocks.append)
    with ExitStack() as hooks:
        for block in dict.fromkeys(blocks):
            insist(not block._active, f"summary: {block.name} is hybridized; call hybridize(False) first")
            if block._summarized:
                hooks.enter_context(block.register_forward_hook(note))
        network(*inputs)
    total, unique = _size(uses), _size(list(dict.fromkeys(uses)))
    trainable = _size([x for x in uses if x.grad_req != "null"])
    lines = [
        *("-" * 80, _ROW.format("Layer (type)", "Output Shape", "Param #"), "=" * 80, *rows, "=" * 80),
        "Parameters in forward computation graph, duplicate included",
        f"   Total params: {total}",
        f"   Trainable params: {trainable}",
        f"   Non-trainable params: {total - trainable}",
        f"Shared params in forward computation graph: {total - unique}",
        f"Unique parameters in model: {unique}",
        "-" * 80,
    ]
    return "\n".join(lines)


def _size(parameters: list[Parameter]) -> int:
    return sum(x.list_data()[0].size for x in parameters)
