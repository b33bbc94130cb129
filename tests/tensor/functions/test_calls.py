"""A call in another library's spelling is answered with ours."""

import pickle

import numpy as np
import pytest

import treadle as tr
from treadle import nn, optim
from treadle.data import DataLoader

x = np.ones((2, 3), np.float32)


class Pairs:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        raise AssertionError("a dataset must not be read")


def fit(data, **options):
    model = nn.Linear(3, 3)
    tr.training.fit(model, optim.SGD(model.parameters()), nn.MSELoss(), data, **options)


MISTAKES = {
    "normal: size=.*use shape=": lambda: tr.random.normal(size=3),
    "poisson: lam=.*use rate=": lambda: tr.random.Generator(0).poisson(lam=3),
    "zeros: size=.*use shape=": lambda: tr.zeros(size=3),
    "triu: diagonal=.*use k=": lambda: tr.triu(x, diagonal=1),
    "permute_dims: dims=.*use axes=": lambda: tr.permute_dims(x, dims=(1, 0)),
    "settings: thread=.*use threads=": lambda: tr.settings(thread=2),
    r"add: out=.*out\[\.\.\.\] =": lambda: tr.add(x, x, out=x),
    r"unique: axis= is not an argument; the call is unique\(x, /, ": lambda: tr.unique(x, axis=0),
    r"std: too many.*std\(axis=None, \*, correction": lambda: tr.ones(2).std(0, True),
    "backward: create_graph=.*tr.grad": lambda: tr.ones(()).backward(create_graph=True),
    "assert_close: rtoll=.*use rtol=": lambda: tr.testing.assert_close(x, x, rtoll=0),
    "DataLoader: num_worker=.*use num_workers=": lambda: DataLoader(x, num_worker=2),
    "DataLoader: got Pairs": lambda: DataLoader((x, Pairs())),
    "fit: batch_size=.*DataLoader": lambda: fit([(x, x)], batch_size=2),
    "fit: data must give batches.*NoneType": lambda: fit(None),
    "fit: validation must give batches.*ndarray": lambda: fit([(x, x)], validation=(x, x)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_call_that_does_not_fit_is_told_what_would(message):
    with pytest.raises(TypeError, match=message) as caught:
        MISTAKES[message]()
    assert isinstance(caught.value, tr.TreadleError)


@pytest.mark.parametrize("name", ["exp", "bitwise_left_shift", "concatenate", "eval"])
def test_an_error_gives_the_name_that_was_called(name):
    with pytest.raises(tr.TreadleError, match=rf"{name}: out=.*the call is {name}\("):
        getattr(tr, name)(x, out=x)


def test_a_type_error_from_inside_a_call_that_fits_is_left_alone():
    with pytest.raises(TypeError, match="has no len") as caught:
        tr.explain(lambda: len(3))
    assert not isinstance(caught.value, tr.TreadleError)


def test_a_missing_name_is_answered_with_ours():
    with pytest.raises(AttributeError, match=r"'randn'; use normal\(shape="):
        tr.random.randn(3)
    with pytest.raises(AttributeError, match=r"'DistributedSampler'.*ShardedLoader"):
        tr.data.DistributedSampler(x)


@pytest.mark.parametrize("function", [tr.exp, tr.concatenate, tr.testing.assert_close])
def test_functions_pickle_under_their_public_names(function):
    assert pickle.loads(pickle.dumps(function)) is function
    assert b"._" not in pickle.dumps(function)
