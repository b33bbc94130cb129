"""Caffe2 reports every failure of an operator or a workspace as a RuntimeError."""

from collections.abc import Iterator
from contextlib import contextmanager

from treadle import FormatError, TraceError, TreadleError
from treadle.compat._engine import MISFITS, FileError, UnsupportedError, out_of_memory


class EnforceError(TreadleError, RuntimeError):
    """An operator or a net cannot run on what it was given."""


class MissingBlobError(EnforceError, KeyError):
    """A net does not define a blob."""


class DatabaseError(FileError, RuntimeError):
    """A file that an operator names cannot be read or written."""


class DuplicateError(EnforceError, AssertionError):
    """A name is declared twice, or in two ways."""


class NetFormatError(FormatError, RuntimeError):
    """Bytes that are not a whole net, or a whole database."""


@contextmanager
def enforcing(subject: str) -> Iterator[None]:
    """Make our errors RuntimeErrors that say whose they are."""
    try:
        yield
    except OSError:
        raise
    except MemoryError as error:
        if isinstance(error, TreadleError):
            raise
        raise out_of_memory(subject, error) from None
    except (UnsupportedError, TraceError) as error:
        raise type(error)(f"{subject}: {error}") from None
    except TreadleError as error:
        raise EnforceError(f"{subject}: {error}") from None


@contextmanager
def applying(subject: str) -> Iterator[None]:
    """`enforcing`, around an operator's own code."""
    try:
        with enforcing(subject):
            yield
    except TreadleError:
        raise
    except MISFITS as error:
        raise EnforceError(f"{subject}: its inputs and arguments do not fit each other: {error}") from error
