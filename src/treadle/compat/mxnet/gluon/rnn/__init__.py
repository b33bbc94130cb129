"""Recurrent layers over whole sequences, and cells that take one step at a time."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon.rnn._base import (
    HybridRecurrentCell,
    RecurrentCell,
    _format_sequence,  # noqa: F401 (libraries of cells import it)
)
from treadle.compat.mxnet.gluon.rnn._cells import GRUCell, LSTMCell, RNNCell
from treadle.compat.mxnet.gluon.rnn._layers import GRU, LSTM, RNN
from treadle.compat.mxnet.gluon.rnn._modifiers import DropoutCell, ModifierCell, ResidualCell, ZoneoutCell
from treadle.compat.mxnet.gluon.rnn._stacks import (
    BidirectionalCell,
    HybridSequentialRNNCell,
    SequentialRNNCell,
)

# fmt: off
__all__ = [
    "GRU", "LSTM", "RNN", "BidirectionalCell", "DropoutCell", "GRUCell", "HybridRecurrentCell",
    "HybridSequentialRNNCell", "LSTMCell", "ModifierCell", "RNNCell", "RecurrentCell", "ResidualCell",
    "SequentialRNNCell", "ZoneoutCell",
]
# fmt: on

explain_module(__name__, "rnn_cell", "rnn_layer")
