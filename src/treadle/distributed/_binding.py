"""Undoing the binding that Open MPI makes unasked: one core for each of up to two ranks, or else a socket."""

import ctypes
import os
import re
import struct
from collections.abc import Sequence
from typing import Any

from treadle._system import allowed_cores, launchers

REQUEST = re.compile(
    r"bind[-_]to|binding_policy|cpus?[-_](set|list|per)|rank_?file|:pe(=|-list)|^OMPI_COMMAND=(taskset|numactl)$",
    re.IGNORECASE,
)
"""In an option, or in a variable that Open MPI has made of one."""
WHOLE_JOB = 2**32 - 2
"""PMIx's wildcard rank."""


def claim_idle_cores(taken: Sequence[set[int]], mpi: Any = None) -> None:
    """Take all of the launcher's cores, if by its own choice this host's ranks have not `taken` them."""
    if "OMPI_COMM_WORLD_RANK" not in os.environ:
        return
    launcher = launchers.launcher_that_set("OMPI_COMM_WORLD_RANK")
    if launcher and launcher.cores.difference(*taken) and not _was_requested(launcher.arguments, mpi):
        launchers.move_to(launcher.cores)


def _was_requested(arguments: list[str], mpi: Any) -> bool:
    """Version 4 passes its options on as variables. Version 5 has them only on the host of mpiexec."""
    prefixes = ("OMPI_MCA_", "PRTE_MCA_", "OMPI_COMMAND")
    variables = [f"{name}={text}" for name, text in os.environ.items() if name.startswith(prefixes)]
    command = os.environ.get("OMPI_COMMAND")
    end = next((n for n, x in enumerate(arguments) if os.path.basename(x) == command), None)
    if any(map(REQUEST.search, [*variables, *arguments[1:end]])):
        return True
    if mpi is None or "PRTE_LAUNCHED" not in os.environ:
        return False
    # On every host, it marks a policy of its own choosing as optional.
    level, *qualifiers = _of_job(mpi, b"pmix.bindto").split(":")
    several = level in ("CORE", "HWTHREAD") and not launchers.are_one_core(allowed_cores())  # by PE=n
    listed = _of_job(mpi, b"pmix.mapby").startswith(("PE-LIST", "BYUSER"))
    return "IF-SUPPORTED" not in qualifiers or several or listed


def _of_job(mpi: Any, key: bytes) -> str:
    """A string from PMIx, which Open MPI 5 links and starts. Empty if it has none."""
    get = getattr(ctypes.CDLL(mpi.__file__), "PMIx_Get", None)
    job = struct.pack("256sI", os.environ["PMIX_NAMESPACE"].encode(), WHOLE_JOB)
    value = ctypes.POINTER(ctypes.c_char_p)()  # to a word that gives the type, and then the string
    if get is None or get(job, key, None, ctypes.c_size_t(0), ctypes.byref(value)):
        return ""
    return str(value[1].decode())
