"""What only some systems have is asked for in `_system` alone, which can do without it."""

import errno
import os
import re
import subprocess
import sys

from tests.faults import children
from treadle import _system

UNPORTABLE = re.compile(
    r"""["']/(proc|sys|dev)\b | \b(import|from)\ (fcntl|grp|pwd|resource|termios)\b | sys\.platform
    | \bos\.(sched_|posix_|memfd_|fork|register_at_fork|sysconf|get(e?[ug]id|xattr)|p(read|write)|sendfile
        |fdatasync|f?chown|fchmod|killpg|setsid|uname|nice|O_(DIRECT|TMPFILE|CLOEXEC|NO))
    | \bmmap\.(MADV|MAP|PROT)_ | \.madvise\( | \bSIG(KILL|ALRM|USR|HUP|CHLD|PIPE|BUS) | CDLL\(None""",
    re.VERBOSE,
)

# This runs before Treadle is imported, and after its dependencies have seen the real system.
ELSEWHERE = """
import mmap, os, pathlib, sys, llvmlite.binding, numpy, platformdirs, tempfile

for module, names in {
    os: "sched_getaffinity posix_fallocate register_at_fork geteuid",
    mmap: "MADV_HUGEPAGE MADV_DONTNEED",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.platform, os.sysconf = "darwin", {"SC_PHYS_PAGES": 1 << 21, "SC_PAGE_SIZE": 1 << 12}.get

def refuse(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc", "/sys")):
        raise FileNotFoundError(arguments[0])
    if event == "ctypes.dlsym" and str(arguments[1]).startswith("sched_") and arguments[1] != "sched_yield":
        raise AttributeError(arguments[1])

sys.addaudithook(refuse)

import treadle as tr

with tr.settings() as defaults:
    assert (defaults.threads, defaults.memory_limit) == (os.cpu_count(), 1 << 32)
with tr.settings(threads=2, memory_limit="1MB", spill_dir=sys.argv[1], cache_dir=sys.argv[1]):
    tr.save(sys.argv[1] + "/x.npy", tr.ones((700, 700)) @ tr.ones((700, 700)))
    assert (tr.sort(tr.load(sys.argv[1] + "/x.npy")).numpy() == 700).all()
assert tr.stats().bytes_spilled and tr.stats().kernels_compiled
"""


def test_calls_that_some_systems_lack_are_confined_to_one_package():
    sources = (children.ROOT / "src").rglob("*.py")
    found = {path: match[0] for path in sources if (match := UNPORTABLE.search(path.read_text()))}
    assert {path.parent.name for path in found} == {"_system"}, found


def test_everything_works_without_them(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TREADLE_")}
    subprocess.run([sys.executable, "-c", ELSEWHERE, tmp_path], env=environment, check=True)


def test_space_is_reserved_on_a_file_system_that_cannot_allocate(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EOPNOTSUPP, "not supported")

    monkeypatch.setattr(os, "posix_fallocate", refuse, raising=False)
    with open(tmp_path / "file", "wb") as file:
        file.write(b"head")
        _system.reserve_space(file, 10_000)
        assert file.tell() == 4
        assert (tmp_path / "file").read_bytes() == b"head".ljust(10_000, b"\0")
