"""Values with named fields, for the many classes that `import treadle` defines."""

import dataclasses
import operator
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True)
def record(cls: Class) -> Class:
    """A dataclass that is compared and hashed by its fields. Mypy sees to it that they never change.

    A frozen dataclass has six methods compiled for it. This has one, so it is defined in a third of the time.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from the signature
    made: Any = dataclasses.dataclass(cls, slots=True, eq=False, repr=False)
    key = operator.attrgetter("__class__", *[field.name for field in dataclasses.fields(made)])
    made.__eq__ = lambda self, other: key(self) == key(other) if type(other) is type(self) else NotImplemented
    made.__hash__ = lambda self: hash(key(self))
    made.__repr__ = _spelled
    return made  # type: ignore[no-any-return]


def _spelled(self: Any) -> str:
    fields = [f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self)]
    return f"{type(self).__qualname__}({', '.join(fields)})"


def is_immutable(kind: Any) -> bool:
    """Whether the class is a record or a frozen dataclass."""
    return hasattr(kind, "__dataclass_params__") and (
        kind.__dataclass_params__.frozen or kind.__repr__ is _spelled
    )
