"""Every error that a user can cause is a TreadleError, and also the builtin they would catch."""

import numpy as np


class TreadleError(Exception):
    """The base of every error that Treadle raises for a mistake in its input."""

    def __str__(self) -> str:
        """A message may quote a file, and ends up on a terminal."""
        return "\n".join(map(printable, super().__str__().split("\n")))


class ArgumentError(TreadleError, ValueError):
    """An argument has a value that the call cannot use."""


class ArgumentTypeError(TreadleError, TypeError):
    """An argument is the wrong kind of object."""


class ShapeError(TreadleError, ValueError):
    """Shapes do not fit the operation, or each other."""


class DTypeError(TreadleError, TypeError, ValueError):
    """A dtype does not fit the operation."""


class AxisError(TreadleError, ValueError, IndexError):
    """An axis does not exist."""


class BoundsError(TreadleError, IndexError):
    """An index is malformed or out of range."""


class LinAlgError(TreadleError, np.linalg.LinAlgError):
    """A matrix is singular, or not positive definite, where it must not be."""


class DeviceError(TreadleError, ValueError):
    """A device is unknown or unavailable."""


class GradientError(TreadleError, RuntimeError):
    """A gradient was asked for where none can be had, or a write would corrupt one."""


class ReadOnlyError(TreadleError, ValueError, TypeError):
    """A write could not reach the tensor that it was meant for."""


class TraceError(TreadleError, RuntimeError):
    """A traced function did something that a plan cannot repeat."""


class WorkerError(TreadleError, RuntimeError):
    """What makes a loader's batches has died, or stopped without a result."""


class FormatError(TreadleError, ValueError):
    """A file or model is malformed."""


class FileError(TreadleError, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class UnsupportedError(TreadleError, NotImplementedError):
    """The input is valid, but Treadle does not implement it."""


class SpellingError(TreadleError, AttributeError):
    """A name belongs to another library; the message gives ours."""


class InterchangeError(TreadleError, BufferError):
    """An array cannot pass between Treadle and another library."""


class CopyNeededError(InterchangeError, ValueError):
    """Memory cannot be shared. The array API standard names both builtins for this."""


class OutOfMemoryError(TreadleError, MemoryError):
    """A result does not fit."""


class NoSpaceError(FileError, OutOfMemoryError):
    """A result does not fit on the disk."""


MISFITS = (ArithmeticError, LookupError, ValueError)
"""What Python raises in a model's operator whose input lacks an axis, or whose list attribute is too short.

The front ends name the node and keep the cause. Errors of other classes are bugs, and pass through.
"""


def printable(item: object) -> str:
    """Text that a terminal only displays: control characters are spelled out."""
    text = str(item)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def out_of_memory(subject: object, error: MemoryError) -> OutOfMemoryError:
    return OutOfMemoryError(f"{subject}: {str(error) or 'out of memory'}")


def out_of_bounds(index: int, extent: int) -> BoundsError:
    return BoundsError(f"index {index} is out of range for an axis of size {extent}")
