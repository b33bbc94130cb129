import dataclasses
import pickle

from treadle._records import is_immutable, record


@record
class Pair:
    first: int
    second: tuple = ()


@record
class Other(Pair):
    pass


def test_records_of_one_class_and_equal_fields_are_equal():
    assert len({Pair(1), Pair(1, ()), Pair(2), Pair(1, (0,)), Other(1)}) == 4
    assert Pair(1) == Pair(1) != Other(1) and Pair(1) != (1, ())


def test_a_record_is_shown_copied_and_replaced_as_a_dataclass():
    assert repr(dataclasses.replace(Other(1), second=(2,))) == "Other(first=1, second=(2,))"
    assert pickle.loads(pickle.dumps(Pair(1))) == Pair(1)


def test_only_records_and_frozen_dataclasses_are_immutable():
    frozen, plain = (dataclasses.make_dataclass("Made", ["x"], frozen=x) for x in (True, False))
    assert list(map(is_immutable, [Pair, frozen, plain, int])) == [True, True, False, False]
