"""Linux's limits on a group of processes, as containers, Slurm and systemd set them.

A process is bound by its own group and by each one above it, in version 1 and in version 2.
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")


def cpu_quotas() -> Iterator[float]:
    """In cores."""
    for folder in _groups("cpu"):
        text = _read(folder / "cpu.max") or " ".join(
            _read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")
        )
        if limited := re.fullmatch(r"(\d+) (\d+)", text):  # no limit reads "max" or "-1"
            yield int(limited[1]) / int(limited[2])


def memory_limits() -> Iterator[int]:
    """In bytes. A group is killed at `memory.max`, and brought to a crawl at `memory.high`."""
    for folder in _groups("memory"):
        texts = [_read(folder / f"memory.{name}") for name in ("max", "high", "limit_in_bytes")]
        # Version 1 also tells of the groups above, which a container cannot see.
        texts += re.findall(r"hierarchical_memory_limit (\d+)", _read(folder / "memory.stat"))
        yield from map(int, filter(str.isdecimal, texts))


def _groups(controller: str) -> set[Path]:
    """The folders of this process's group and of those above it."""
    folders = set()
    listing = _read(ROOT / "proc/self/cgroup") or f"0::/\n1:{controller}:/"  # a sandbox may hide /proc
    for names, path in re.findall(r"^\d+:(.*?):(.*)", listing, re.MULTILINE):
        if names and controller not in names.split(","):
            continue
        for top, place in _mounts(controller if names else ""):
            group = PurePosixPath(path)
            if group.is_relative_to(top) and ".." not in (below := group.relative_to(top)).parts:
                folders |= {ROOT / place.lstrip("/") / part for part in (below, *below.parents)}
    return folders


def _mounts(controller: str) -> Iterator[tuple[str, str]]:
    """The group at the top of each mount, and where that is. Version 2 has one tree, for no `controller`."""
    yield "/", f"/sys/fs/cgroup/{controller}"  # the standard place, which a sandbox may not list
    pattern = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)"
    for top, place, kind, options in re.findall(pattern, _read(ROOT / "proc/self/mountinfo"), re.MULTILINE):
        if controller in options.split(",") if controller else kind == "cgroup2":
            yield _unescaped(top), _unescaped(place)


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)


def _read(path: Path) -> str:
    """Empty if there is no such file, as on other systems."""
    try:
        return path.read_text("utf-8", "surrogateescape").strip()
    except OSError:
        return ""
