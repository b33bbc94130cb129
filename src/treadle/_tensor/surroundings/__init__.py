"""The Python state that a function can reach: finding it, and noticing when it changes.

Make a `Survey` just before a function runs. Afterwards its `obstacle` says whether the function did anything
that a plan would not do again, and its `guards` whether a later call would meet the same state.
"""

from treadle._tensor.surroundings.guards import Guards, same
from treadle._tensor.surroundings.survey import Survey

__all__ = ["Guards", "Survey", "same"]
