"""What Linux tells of the program that started this one, and of the cores that it was given."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Launcher(NamedTuple):
    arguments: list[str]
    cores: set[int]


def launcher_that_set(variable: str) -> Launcher | None:
    """The nearest ancestor that lacks an environment variable. Those in between are wrappers."""
    process = os.getppid()
    with suppress(OSError):  # another system, or a container that hides the launcher
        while any(x.startswith(f"{variable}=") for x in _words(process, "environ")):
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
        return Launcher(_words(process, "cmdline"), os.sched_getaffinity(process))
    return None


def _words(process: int, name: str) -> list[str]:
    return os.fsdecode(Path(f"/proc/{process}/{name}").read_bytes()).split("\0")


def are_one_core(cores: set[int]) -> bool:
    """Whether these are all hardware threads of the same core."""
    with suppress(OSError):
        siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        return len({Path(siblings.format(core)).read_bytes() for core in cores}) == 1
    return len(cores) == 1


def move_to(cores: set[int]) -> None:
    """Let every thread of this process run on `cores`. The kernel keeps it within its cpuset."""
    for thread in os.listdir("/proc/self/task"):
        with suppress(OSError):  # it may have ended
            os.sched_setaffinity(int(thread), cores)
