import numpy as np
import pytest

import treadle as tr
from treadle._graph import dtypes
from treadle.testing import assert_close


class Producer:
    """Stands for another library, which passes on only the `options` that it knows."""

    def __init__(self, source, *options):
        self.source, self.options = source, options

    def __dlpack__(self, **given):
        return self.source.__dlpack__(**{name: given[name] for name in self.options if name in given})


def test_numpy_shares_memory_read_only():
    x = tr.asarray([1.0, 2.0])
    for view in (np.asarray(x), np.from_dlpack(x), np.asarray(x, copy=False)):
        assert np.shares_memory(view, x.numpy())
        assert not view.flags.writeable


def test_a_copy_is_apart():
    x = tr.asarray([1.0, 2.0])
    for array in (np.array(x), np.asarray(x, np.float64), np.from_dlpack(x, copy=True)):
        array[0] = 9
    assert x.tolist() == [1, 2]
    assert not np.shares_memory(np.from_dlpack(Producer(x)), x.numpy())
    assert not np.shares_memory(np.from_dlpack(Producer(x, "copy")), x.numpy())
    assert not np.shares_memory(np.from_dlpack(Producer(x, "max_version")), x.numpy())


def test_an_export_outlives_writes():
    x = tr.asarray(np.zeros(1 << 16, np.float32))
    view = np.from_dlpack(x)
    x += 1
    assert (x.numpy()[0], view[0]) == (1, 0)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@pytest.mark.parametrize("options", [(), ("max_version", "copy")])
def test_every_dtype_makes_the_round_trip(dtype, options):
    array = np.array([[0, 1, 1]], dtype)
    assert_close(tr.from_dlpack(Producer(tr.asarray(array), *options)), array)


def test_import_copies_unless_told_not_to():
    array = np.arange(6).reshape(2, 3)
    assert_close(tr.from_dlpack(array.T), array.T)
    assert not np.shares_memory(tr.from_dlpack(array).numpy(), array)
    assert np.shares_memory(tr.from_dlpack(array, copy=False).numpy(), array)


@pytest.mark.parametrize("builtin", [BufferError, ValueError])
def test_an_import_that_needs_a_copy_may_not_make_one(builtin, card):
    array = np.arange(6).reshape(2, 3)
    for source, device in (array.T, None), (array, "cuda"), (tr.asarray(array, device="cpu"), "cuda"):
        with pytest.raises(builtin, match=r"from_dlpack: .*copy=False"):
            tr.from_dlpack(source, device=device, copy=False)


@pytest.mark.parametrize("options", [{"copy": False}, {"dl_device": (2, 0)}, {"stream": 1}])
def test_an_export_that_cannot_be_made(options):
    with pytest.raises(BufferError, match="__dlpack__"):
        tr.ones(2).__dlpack__(**options)


def test_numpy_functions_give_numpy_results():
    x = tr.asarray([[1.0, 2.0]])
    results = [np.sum(x), np.mean(x, axis=1), np.all(x), np.exp(x), np.concatenate([x, x]), np.transpose(x)]
    assert all(isinstance(result, np.ndarray | np.generic) for result in results)
    assert_close(results[:2], [3, [1.5]])
    assert np.shape(tr.ones((2**30, 2**30))) == (2**30, 2**30)
