"""Linear algebra on batches of real or complex matrices, which lie along the last two axes."""

# ruff: noqa: F403, F405
from treadle._errors import LinAlgError
from treadle._tensor.functions import calls as _calls
from treadle.linalg._solvers import *

__all__ = ["LinAlgError", "cholesky", "cholesky_solve", "det", "inv", "slogdet", "solve", "solve_triangular"]

_calls.explain_functions(globals(), __all__)
