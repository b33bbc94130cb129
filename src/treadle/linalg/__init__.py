"""Linear algebra on batches of real or complex matrices, which lie along the last two axes."""

# ruff: noqa: F403, F405
import typing as _typing

from treadle._errors import LinAlgError
from treadle._tensor.functions import calls as _calls
from treadle._tensor.functions import matmul, matrix_transpose, tensordot, vecdot
from treadle.linalg._exponential import matrix_exp
from treadle.linalg._factorizations import *
from treadle.linalg._norms import *
from treadle.linalg._products import *
from treadle.linalg._solvers import *

# fmt: off
__all__ = [
    "LinAlgError", "cholesky", "cholesky_solve", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "lstsq", "matmul", "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve", "solve_triangular",
    "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]
# fmt: on

_calls.explain_functions(globals(), __all__)

if not _typing.TYPE_CHECKING:
    __getattr__ = _calls.missing_names(
        __name__,
        {
            "cho_solve": "cholesky_solve",
            "cholesky_ex": "cholesky, and catch LinAlgError",
            "expm": "matrix_exp",
            "inv_ex": "inv, and catch LinAlgError",
            "lu_factor": "solve, with all right sides at once",
            "lu_solve": "solve, with all right sides at once",
            "solve_ex": "solve, and catch LinAlgError",
        },
    )
