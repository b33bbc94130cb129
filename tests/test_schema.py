from dataclasses import dataclass

import pytest

from treadle._errors import ArgumentError, FormatError, UnsupportedError
from treadle._schema import Dialect, Schema


def reader(annotation):
    def read(text):
        if annotation is int and not text.isdigit():
            raise ArgumentError("must be digits")
        return annotation(text)

    return read


DIALECT = Dialect("option", reader, ignores="tuning".__eq__, supplied=["site"], malformed=FormatError)


@dataclass(kw_only=True)
class Window:
    size: int
    stride: int = 1


def pool(x, weight, bias=None, *, mode: str = "max", window: Window, site): ...


def test_attributes_are_read_by_their_annotations_and_gathered_into_groups():
    schema = Schema(DIALECT, pool)
    assert schema.read({"size": "3", "tuning": "fast"}) == {"mode": "max", "window": Window(size=3)}
    assert schema.supplied == {"site"}


def test_a_function_has_the_attributes_of_the_one_that_it_forwards_to():
    schema = Schema(DIALECT, lambda first, *others, **keywords: None, forwards=pool)
    assert (schema.inputs, schema.variadic, schema.fewest_inputs) == (("first",), True, 1)
    assert list(schema.readers) == ["mode", "size", "stride"]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({}, FormatError, "lacks option 'size'"),
        ({"size": "three"}, FormatError, "option 'size' must be digits"),
        ({"size": "3", "site": "1"}, UnsupportedError, "'site' is not implemented.*mode, size, stride"),
    ],
)
def test_an_attribute_is_refused_by_name(given, error, message):
    with pytest.raises(error, match=message):
        Schema(DIALECT, pool).read(given)


def test_inputs_are_counted():
    schema = Schema(DIALECT, pool)
    schema.check_count(1, named=["weight"])
    with pytest.raises(FormatError, match="lacks input 1; its inputs are x, weight, bias"):
        schema.check_count(1)
    with pytest.raises(FormatError, match="at most 3 inputs, not 4"):
        schema.check_count(4)
