import pytest

import treadle as tr
from treadle.compat import mxnet as mx


def test_cubic_resizing_does_not_wrap_around():
    edge = mx.nd.array([[[0], [0], [255], [255]]], dtype="uint8")
    row = mx.image.imresize(edge, 16, 1, interp=2).asnumpy().ravel().tolist()
    assert row == sorted(row) and (row[0], row[-1]) == (0, 255)


def test_an_unknown_interpolation_or_layout_is_named():
    with pytest.raises(tr.TreadleError, match=r"interpolation.*not 5"):
        mx.image.imresize(mx.nd.ones((2, 2, 3)), 1, 1, 5)
    with pytest.raises(tr.TreadleError, match="height, width, channels"):
        mx.image.resize_short(mx.nd.ones((2, 2)), 1)
