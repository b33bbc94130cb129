"""Encoding categories, and going between maps and tensors."""

from typing import Literal

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, DTypeError, ShapeError
from treadle._graph.dtypes import is_float
from treadle._graph.indexing import Scatter
from treadle._tensor.conversion import cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.primitives import checked
from treadle.onnx._operators import hosted
from treadle.onnx._operators.casts import converted
from treadle.onnx._operators.common import check_rank, integer
from treadle.onnx._operators.lookup import places
from treadle.onnx._operators.ml.common import Floats, Integers, Texts, chosen, constant, listed
from treadle.onnx._operators.registry import operator
from treadle.onnx._strings import STRING, UNUSED, ZERO
from treadle.onnx._values import AnyTensor, Maps, Strings, coded, codes_of, type_name

Table = Tensor | Strings


def _places(x: Table, keys: Table) -> Tensor:
    if isinstance(x, Strings) != isinstance(keys, Strings) or is_float(x.dtype) != is_float(keys.dtype):
        raise DTypeError(f"it is given {type_name(x.dtype)}, but looks up {type_name(keys.dtype)}")
    return places(codes_of(x), codes_of(keys).numpy().ravel())


def _mapped(x: Table, keys: Table, values: Table, default: Table, first_wins: bool = False) -> AnyTensor:
    if (
        keys.size != values.size
        or default.size != 1
        or isinstance(default, Strings) != isinstance(values, Strings)
    ):
        raise ArgumentError(f"it needs as many values as its {keys.size} keys, and one default of their type")
    ordered = [codes_of(part).numpy().ravel()[:: -1 if first_wins else 1] for part in (keys, values)]
    options = np.append(ordered[1], codes_of(default).numpy().astype(ordered[1].dtype))
    keys = Strings(tr.asarray(ordered[0])) if isinstance(keys, Strings) else tr.asarray(ordered[0])
    return chosen(coded(tr.asarray(options), values.dtype), _places(x, keys))


@operator("ai.onnx.ml.CategoryMapper")
def category_mapper(
    x: Table,
    *,
    cats_int64s: Integers = (),
    cats_strings: Texts = (),
    default_int64: int = -1,
    default_string: str = UNUSED,
) -> AnyTensor:
    numbers, texts = constant(cats_int64s, tr.int64), Strings.constant(cats_strings)
    if isinstance(x, Strings):
        return _mapped(x, texts, numbers, constant([default_int64], tr.int64))
    return _mapped(x, numbers, texts, Strings.constant([default_string]))


@operator("ai.onnx.ml.LabelEncoder")
def number_labels(
    x: Table, *, classes_strings: Texts = (), default_int64: int = -1, default_string: str = UNUSED
) -> AnyTensor:
    numbers = tuple(range(len(classes_strings)))
    return category_mapper(
        x,
        cats_int64s=numbers,
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@operator("ai.onnx.ml.LabelEncoder", since=2)
def label_encoder(
    x: Table,
    *,
    keys_floats: Floats | None = None,
    keys_int64s: Integers | None = None,
    keys_strings: Texts | None = None,
    keys_tensor: Table | None = None,
    values_floats: Floats | None = None,
    values_int64s: Integers | None = None,
    values_strings: Texts | None = None,
    values_tensor: Table | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = UNUSED,
    default_tensor: Table | None = None,
) -> AnyTensor:
    """Of equal keys the first counts, as in onnxruntime."""
    keys = _given("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _given("values", values_floats, values_int64s, values_strings, values_tensor)
    if default_tensor is None and isinstance(values, Strings):
        default_tensor = Strings.constant([default_string])
    elif default_tensor is None:
        default_tensor = (
            constant([default_float]) if is_float(values.dtype) else constant([default_int64], tr.int64)
        )
    return _mapped(x, keys, values, default_tensor, first_wins=True)


def _given(
    name: str, floats: Floats | None, integers: Integers | None, texts: Texts | None, tensor: Table | None
) -> Table:
    if sum(x is not None for x in (floats, integers, texts, tensor)) != 1:
        raise ArgumentError(f"it needs one of the attributes {name}_*")
    if tensor is not None:
        return tensor
    if texts is not None:
        return Strings.constant(texts)
    return constant(integers or (), tr.int64) if floats is None else constant(floats)


@operator("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(
    x: Table, *, cats_int64s: Integers = (), cats_strings: Texts = (), zeros: int = 1
) -> Tensor:
    categories = listed("cats", cats_int64s, cats_strings)
    if isinstance(x, Tensor):
        x = tr.where(tr.isnan(x), -(2**63), cast(x, tr.int64)) if is_float(x.dtype) else x
    found = _places(x, categories)
    if not zeros:
        found = hosted.verified(
            found, found < categories.size, x, "OneHotEncoder: the category {} is unknown"
        )
    return cast(found[..., None] == tr.arange(categories.size), tr.float32)


@operator("ai.onnx.ml.ZipMap")
def zip_map(x: Tensor, *, classlabels_int64s: Integers = (), classlabels_strings: Texts = ()) -> Maps:
    labels = listed("classlabels", classlabels_int64s, classlabels_strings)
    check_rank(x, "X", 1, 2)
    if x.shape[-1] != labels.size:
        raise ShapeError(
            f"X must have a column for each of the {labels.size} labels, but has shape {x.shape}"
        )
    return Maps(labels, x if x.ndim == 2 else x[None])


def _spread(values: AnyTensor, columns: Tensor, width: int, filling: AnyTensor | None = None) -> AnyTensor:
    """A row with the values in their columns. One for the column `width` is dropped."""
    codes = codes_of(values)
    blank = tr.zeros((), dtype=codes.dtype) if filling is None else codes_of(filling)
    row = apply(Scatter("set"), tr.broadcast_to(blank, (width + 1,)), codes, columns)
    return coded(row[None, :width], values.dtype)


def _one_map(x: Maps) -> None:
    if x.values.ndim != 1:
        raise DTypeError("X must be one map, not a sequence of them")


@operator("ai.onnx.ml.DictVectorizer")
def dict_vectorizer(x: Maps, *, int64_vocabulary: Integers = (), string_vocabulary: Texts = ()) -> AnyTensor:
    _one_map(x)
    vocabulary = listed("a vocabulary", int64_vocabulary, string_vocabulary)
    row = _spread(x.values, _places(x.keys, vocabulary), vocabulary.size)
    return coded(codes_of(row)[:, _places(vocabulary, vocabulary)], row.dtype)  # a word may be there twice


@operator("ai.onnx.ml.CastMap")
def cast_map(
    x: Maps,
    *,
    cast_to: Literal["TO_FLOAT", "TO_STRING", "TO_INT64"] = "TO_FLOAT",
    map_form: Literal["DENSE", "SPARSE"] = "DENSE",
    max_map: int = 1,
) -> AnyTensor:
    _one_map(x)
    if isinstance(keys := x.keys, Strings):
        raise DTypeError("the map's keys must be integers, not strings")
    if cast_to == "TO_STRING" and isinstance(x.values, Tensor):
        values: AnyTensor = hosted.as_strings("{:f}".format, x.values)
    else:
        values = converted(
            x.values, {"TO_FLOAT": tr.float32, "TO_INT64": tr.int64, "TO_STRING": STRING}[cast_to]
        )
    if map_form == "DENSE":
        return coded(codes_of(values)[tr.argsort(keys)][None], values.dtype)
    columns = checked(tr.minimum(keys, width := integer(max_map, "max_map", least=1)), width + 1, wrap=False)
    return _spread(values, columns, width, Strings.constant([ZERO], ()) if cast_to == "TO_STRING" else None)
