"""`mx.rnn`: recurrent cells that build symbols, and batches of sentences by length."""

from collections.abc import Callable
from typing import Any

from treadle.compat._engine import PathLike
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet import callback, model
from treadle.compat.mxnet.base import as_list
from treadle.compat.mxnet.rnn._base import BaseRNNCell, RNNParams
from treadle.compat.mxnet.rnn._cells import FusedRNNCell, GRUCell, LSTMCell, RNNCell
from treadle.compat.mxnet.rnn._sentences import BucketSentenceIter, encode_sentences
from treadle.compat.mxnet.rnn._wrappers import (
    BidirectionalCell,
    DropoutCell,
    ModifierCell,
    ResidualCell,
    SequentialRNNCell,
    ZoneoutCell,
)

# fmt: off
__all__ = [
    "BaseRNNCell", "BidirectionalCell", "BucketSentenceIter", "DropoutCell", "FusedRNNCell", "GRUCell",
    "LSTMCell", "ModifierCell", "RNNCell", "RNNParams", "ResidualCell", "SequentialRNNCell", "ZoneoutCell",
    "do_rnn_checkpoint", "encode_sentences", "load_rnn_checkpoint", "save_rnn_checkpoint",
]
# fmt: on


def save_rnn_checkpoint(
    cells: Any, prefix: PathLike, epoch: int, symbol: Any, arg_params: Any, aux_params: Any
) -> None:
    """With an array for each gate, so that fused and plain cells read each other's files."""
    for cell in as_list(cells):
        arg_params = cell.unpack_weights(arg_params)
    model.save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(cells: Any, prefix: PathLike, epoch: int) -> Any:
    symbol, arguments, states = model.load_checkpoint(prefix, epoch)
    for cell in as_list(cells):
        arguments = cell.pack_weights(arguments)
    return symbol, arguments, states


def do_rnn_checkpoint(cells: Any, prefix: PathLike, period: int = 1) -> Callable[..., None]:
    return callback.every(period, lambda *arguments: save_rnn_checkpoint(cells, prefix, *arguments))


explain_module(__name__, "io", "rnn", "rnn_cell")
