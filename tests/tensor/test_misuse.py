"""Each mistake raises a TreadleError, of the builtin kind, that says what would work."""

import operator
import re

import numpy as np
import pytest

import treadle as tr
from treadle._tensor import misuse

MISTAKES = [
    (lambda x: x.view(-1), AttributeError, r"view.*x\.reshape"),
    (lambda x: x.permute(1, 0), AttributeError, r"permute.*x\.transpose"),
    (lambda x: x.unsqueeze(0), AttributeError, "unsqueeze.*expand_dims"),
    (lambda x: x.div_(2), AttributeError, "div_.*x /= y"),
    (lambda x: x.eq(x), AttributeError, "eq.*x == y"),
    (lambda x: x.normal_(), AttributeError, r"normal_.*nn\.init"),
    (lambda x: tr.cat([x]), AttributeError, r"cat.*tr\.concat"),
    (lambda x: tr.arctan2(x, x), AttributeError, r"arctan2.*tr\.atan2"),
    (lambda x: x.transpose(0, 1), ValueError, r"nothing would move.*x\.T"),
    (lambda x: x.sum(True), TypeError, "not True.*keepdims=True"),
    (lambda x: x.sum(dim=1), TypeError, "sum: dim=.*axis="),
    (lambda x: x.mean(1, keepdim=True), TypeError, "mean: keepdim=.*keepdims="),
    (lambda x: tr.stack([x, x], dim=1), TypeError, "stack: dim=.*axis="),
    (lambda x: x.flatten(1), TypeError, "flatten.*reshape"),
    (lambda x: x[None].transpose(1, 2), ValueError, "transpose.*swapaxes"),
    (lambda x: x + tr.ones(2), ValueError, r"add: shapes \(2, 3\) and \(2,\)"),
    (lambda x: x & x, TypeError, "bitwise_and: dtype float32"),
    (lambda x: x.astype("int8") + 300, ValueError, "add: 300 does not fit in int8"),
    (lambda x: x.astype("uint8") * -1, ValueError, "multiply: -1 does not fit in uint8"),
    (lambda x: x.astype("uint64") - x.astype("int8"), TypeError, "subtract: no integer dtype"),
    (lambda x: x.astype("int8") ** -1, ValueError, r"pow.*-1\.0"),
    (lambda x: operator.iadd(x.astype("int8"), 0.5), TypeError, "in-place add.*float32.*int8"),
    (lambda x: operator.iadd(x[0], x), ValueError, r"in-place add.*\(2, 3\).*\(3,\)"),
    (lambda x: x @ x, ValueError, r"matmul: shapes \(2, 3\) and \(2, 3\)"),
    (lambda x: x @ tr.ones(2), ValueError, r"matmul: shapes \(2, 3\) and \(2,\)"),
    (lambda x: x @ 2, ValueError, "matmul.*scalar"),
    (bool, ValueError, r"bool: shape \(2, 3\).*any\(\)"),
    (lambda x: x.item(), ValueError, "item.*tolist"),
    (lambda x: len(x[0, 0]), TypeError, "no length"),
    (lambda x: list(x[0, 0]), TypeError, "no length"),
    (lambda x: range(x[0, 0]), TypeError, "index.*float32"),
    (lambda x: x[0, 0, 0], IndexError, r"3 indices.*\(2, 3\)"),
    (lambda x: x[0.5], IndexError, "0.5 is not an index"),
    (lambda x: x[x], IndexError, "float32 is not an index"),
    (lambda x: x[:1.5], IndexError, "must be integers"),
    (lambda x: x[::0], ValueError, "step"),
    (lambda x: x[x[0] > 0], IndexError, r"mask of shape \(3,\)"),
    (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "do not broadcast"),
    (lambda x: operator.setitem(x, 0, x), ValueError, r"assignment.*\(2, 3\).*\(3,\)"),
    (lambda x: x.sum(2), IndexError, "sum: axis 2.*use -2 to 1"),
    (lambda x: x.sum((0, -2)), ValueError, "sum.*twice"),
    (lambda x: x.sum(0.5), TypeError, "sum: axis"),
    (lambda x: x[:0].max(), ValueError, "max.*no elements"),
    (lambda x: x[:0].argmin(0), ValueError, "argmin.*no elements"),
    (lambda x: tr.cumulative_sum(x), ValueError, "cumulative_sum.*axis="),
    (lambda x: x.reshape(4, -1), ValueError, "reshape.*6 elements"),
    (lambda x: x.reshape(-1, -1), ValueError, "reshape: only one"),
    (lambda x: x.reshape(-2, -3), ValueError, "reshape.*6 elements"),
    (lambda x: x.squeeze(0), ValueError, "squeeze.*size 1"),
    (lambda x: tr.concat([]), ValueError, "concat.*at least one"),
    (lambda x: tr.concat([x, x.T]), ValueError, "concat: shapes"),
    (lambda x: tr.stack([x, x.T]), ValueError, "stack: shapes"),
    (lambda x: tr.split(x, 2, axis=1), ValueError, "split.*equal parts"),
    (lambda x: tr.repeat(x, [3, -1], axis=0), ValueError, "repeat.*negative"),
    (lambda x: tr.pad(x, -1), ValueError, "pad.*slice"),
    (lambda x: tr.pad(x, 1, "circular"), ValueError, "pad: mode.*'wrap'"),
    (lambda x: tr.pad(x, (1, 1, 2, 2)), ValueError, "pad: pad_width.*pairs"),
    (lambda x: tr.take(x, [0.5]), TypeError, "take: indices must be integers"),
    (lambda x: tr.take_along_axis(x, [0], axis=0), ValueError, "take_along_axis: indices"),
    (lambda x: tr.one_hot([-1], 3), IndexError, "index -1"),
    (lambda x: tr.unravel_index(6, x.shape), IndexError, "index 6"),
    (lambda x: tr.top_k(x, 4), ValueError, "top_k: k is 4"),
    (lambda x: tr.einsum("ij,ij,->k", x, x, 1), ValueError, "einsum: each letter"),
    (lambda x: tr.einsum("ij,jk", x, x), ValueError, "einsum.*two sizes"),
    (lambda x: tr.einsum("i", x), ValueError, r"einsum.*\(2, 3\)"),
    (lambda x: tr.zeros(2, 3), TypeError, r"zeros.*\(2, 3\)"),
    (lambda x: tr.ones(2, requires_grad=True), TypeError, "ones.*x.requires_grad = True"),
    (lambda x: tr.zeros(-1), ValueError, "zeros.*negative"),
    (lambda x: tr.ones((2**40, 2**40)), ValueError, "ones.*too large"),
    (lambda x: tr.ones(2.5), TypeError, "ones: the shape"),
    (lambda x: tr.ones(2, device="tpu"), ValueError, "tpu"),
    (lambda x: tr.arange(0, 1, 0), ValueError, "arange: steps of 0"),
    (lambda x: tr.arange(300, dtype=tr.int8), ValueError, "arange.*int8"),
    (lambda x: tr.asarray([[1], [2, 3]]), ValueError, "asarray"),
    (lambda x: tr.asarray([x, x[0]]), ValueError, "asarray.*one shape"),
    (lambda x: tr.asarray([None], tr.float32), TypeError, "asarray.*None"),
    (lambda x: tr.asarray("1"), TypeError, "asarray.*str"),
    (lambda x: tr.asarray(1j, tr.float32), TypeError, "complex"),
    (lambda x: tr.asarray(np.ones((2, 2)).T, copy=False), ValueError, "C-contiguous"),
    (lambda x: tr.from_dlpack([1]), TypeError, "from_dlpack.*asarray"),
    (lambda x: tr.finfo(tr.int8), TypeError, "finfo.*iinfo"),
    (lambda x: x.astype(None), TypeError, "dtype None"),
    (lambda x: x.__array_namespace__(api_version="1999.12"), ValueError, "2024.12"),
]


@pytest.mark.parametrize(("mistake", "kind", "message"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistake(mistake, kind, message):
    x = tr.ones((2, 3))
    with pytest.raises(kind, match=message) as caught:
        mistake(x)
    assert isinstance(caught.value, tr.TreadleError)
    assert x.tolist() == [[1] * 3] * 2


def test_a_tensor_lists_only_the_attributes_that_it_has():
    x = tr.ones((2, 2))
    assert "reshape" in dir(x)
    assert [name for name in dir(x) if not hasattr(x, name)] == []


def test_advice_names_only_what_exists():
    advice = [*misuse._ATTRIBUTES.values(), *(f"tr.{text}" for text in misuse._FUNCTIONS.values())]
    roots = {"tr": tr, "nn": tr.nn, "x": tr.ones((2, 2))}
    for root, path in re.findall(r"\b(tr|nn|x)\.(\w+(?:\.\w+)*)", " ".join(advice)):
        assert operator.attrgetter(path)(roots[root]) is not None


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("rows", [2**59, 2**62])
def test_a_value_beyond_any_address_is_an_error(device, rows):
    with tr.settings(device=device), pytest.raises(tr.TreadleError):
        tr.eval(tr.cumsum(tr.cumsum(tr.broadcast_to(tr.ones(1), (rows, 8)), axis=0), axis=1))


@pytest.mark.parametrize("arguments", [([1, 2],), (2, 3)])
def test_calling_the_class_names_the_way_to_make_one(arguments):
    with pytest.raises(tr.TreadleError, match="asarray"):
        tr.Tensor(*arguments)
