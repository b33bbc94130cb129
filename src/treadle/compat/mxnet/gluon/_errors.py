"""Errors that are also of the class that Gluon raises, which scripts catch."""

from treadle.compat._engine import ArgumentError, ArgumentTypeError, GradientError


class RefusedError(ArgumentError, AssertionError):
    """Gluon checks this with an assertion."""


class InputError(ArgumentTypeError, ValueError):
    """A block cannot take these inputs."""


class StaleGradientError(GradientError, UserWarning):
    """A gradient is that of an earlier step."""


def insist(condition: object, problem: str) -> None:
    if not condition:
        raise RefusedError(problem)
