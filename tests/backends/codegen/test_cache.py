import ctypes
import os
import shutil
import sys

import pytest

import treadle as tr
from tests.faults import children
from tests.systems import posix
from treadle import nn
from treadle._backends.codegen import cache, targets
from treadle._backends.cpu import machine


def count_compiled():
    assert (tr.exp(tr.zeros((40, 30))) @ tr.ones((30, 20))).sum().item() == 24000
    return tr.stats().kernels_compiled


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    assert children.call(count_compiled, cache_dir=folder) == len(kernels(folder)) >= 4
    return folder


@pytest.fixture
def folder(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "cache")


def kernels(folder):
    return sorted(folder.glob("kernels/*"))


def count_compiled_with_others(meeting):
    """Opening a pipe waits for its other end, so that all start at once."""
    print(flush=True)
    open(meeting).close()
    return count_compiled()


@posix
def test_eight_processes_fill_an_empty_cache_at_once(filled, tmp_path):
    os.mkfifo(meeting := tmp_path / "meeting")
    folder = tmp_path / "not" / "there" / "yet"
    processes = [children.start(count_compiled_with_others, str(meeting), cache_dir=folder) for _ in range(8)]
    for process in processes:
        process.stdout.readline()
    with open(meeting, "w"):
        assert sum(map(children.result, processes)) >= len(kernels(filled))
    assert [path.name for path in kernels(folder)] == [path.name for path in kernels(filled)]
    assert children.call(count_compiled, cache_dir=folder) == 0


def test_damaged_kernels_are_compiled_again_and_repaired(folder):
    cut, altered, swapped, empty, *_ = kernels(folder)
    swapped.write_bytes(cut.read_bytes())
    cut.write_bytes(cut.read_bytes()[:100])
    altered.write_bytes(altered.read_bytes()[:-1] + b"?")
    empty.write_bytes(b"")
    assert children.call(count_compiled, cache_dir=folder) == 4
    assert children.call(count_compiled, cache_dir=folder) == 0


def test_any_change_to_a_file_is_noticed(tmp_path):
    with tr.settings(cache_dir=tmp_path):
        cache.write("1", b"some code")
        assert cache.read("1") == b"some code"
        whole = (path := cache.entries()[0]).read_bytes()
        for n in range(len(whole)):
            for damaged in whole[:n], whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :], whole + whole[n:]:
                path.write_bytes(damaged)
                assert cache.read("1") is None


def count_compiled_elsewhere():
    triple, _, features = machine._host()
    machine._host = lambda: (triple, "x86-64" if triple.startswith("x86") else "generic", features)
    return count_compiled()


def test_another_processors_kernels_are_neither_used_nor_disturbed(folder):
    count = len(kernels(folder))
    assert children.call(count_compiled_elsewhere, cache_dir=folder) == count
    assert children.call(count_compiled, cache_dir=folder) == 0


def count_compiled_without_privileges():
    if os.geteuid() == 0:  # root heeds a file's mode only once it has given up its capabilities
        version_and_process, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(version_and_process, none) == 0
    with pytest.raises(PermissionError):
        (cache.folder() / "probe").touch()
    return count_compiled()


@posix
@pytest.mark.skipif(
    sys.platform not in ("linux", "win32") and os.geteuid() == 0, reason="root may write anywhere"
)
def test_a_read_only_cache_gives_what_it_has(folder):
    missing, unreadable, *others = kernels(folder)
    missing.unlink()
    unreadable.chmod(0)
    (folder / "kernels").chmod(0o500)
    assert children.call(count_compiled_without_privileges, cache_dir=folder) == 2
    assert kernels(folder) == [unreadable, *others]


def count_compiled_on_a_full_disk():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    sys.dont_write_bytecode = True
    return count_compiled()


@posix
def test_a_failed_write_leaves_nothing_behind(tmp_path):
    assert children.call(count_compiled_on_a_full_disk, cache_dir=tmp_path) > 0
    assert kernels(tmp_path) == []


def test_a_file_in_the_way_costs_only_compiling(tmp_path):
    (tmp_path / "file").touch()
    assert children.call(count_compiled, cache_dir=tmp_path / "file") > 0


@posix
def test_a_user_with_no_home_has_no_cache(monkeypatch, tmp_path):
    def unknown(user):
        raise KeyError(user)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pwd.getpwuid", unknown)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(cache._settings, "current", cache._settings.Settings)
    cache.write("1", b"code")
    assert cache.read("1") is None
    assert list(tmp_path.iterdir()) == []
    for call in cache.entries, lambda: tr.settings(spill_dir="~/spill"):
        with pytest.raises(tr.TreadleError, match="home folder"):
            call()


@posix
def test_the_cache_is_private_whatever_the_umask(tmp_path):
    mask = os.umask(0)
    try:
        with tr.settings(cache_dir=tmp_path):
            cache.write("1", b"code")
            assert [path.stat().st_mode & 0o777 for path in (cache.folder(), *cache.entries())] == [
                0o700,
                0o600,
            ]
    finally:
        os.umask(mask)


@posix
def test_code_that_another_user_could_have_written_is_never_loaded(tmp_path, monkeypatch):
    with tr.settings(cache_dir=tmp_path):
        cache.write("1", b"code")
        for mode, found in (0o620, None), (0o602, None), (0o644, b"code"):
            cache.entries()[0].chmod(mode)
            assert cache.read("1") == found
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert cache.read("1") is None


@posix
def test_writing_keeps_the_cache_bounded_by_dropping_the_oldest(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 10 * cache.DISK_BLOCK)
    with tr.settings(cache_dir=tmp_path):
        cache.write("1", b"")
        (vanishing := cache.folder() / "gone.kernel").symlink_to(
            "nowhere"
        )  # as if another process trimmed it
        for key in range(1, 2 * cache.TRIM_EVERY + 1):
            cache.write(f"{key:x}", bytes(1000))
            os.utime(cache.folder() / f"{key:x}.kernel", (0, key))
        vanishing.unlink()
        assert sorted(int(path.stem, 16) for path in cache.entries()) == list(range(key - 9, key + 1))


def convolutional(size):
    layers = nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(400, 10)
    return nn.Sequential(*layers), tr.ones((size, 3, 12, 12))


def transformer(size):
    return nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).eval(), tr.ones((2, size, 32))


def compiled_for_other_sizes(model_name, target_name, empty_folder):
    def run(size):
        model, x = globals()[model_name](size)
        tr.eval(x, list(model.parameters()))
        before = tr.stats()
        with tr.no_grad():
            tr.jit(model)(x)
        return tr.stats().kernels_compiled - before.kernels_compiled

    targets.FORCED.set(targets.TARGETS[target_name])
    run(22)  # a whole number of vectors on no target, so it brings the kernel that pads the last one
    with tr.settings(cache_dir=empty_folder):  # so that only this process's kernels can be found
        return {size: count for size in (5, 20, 21, 23, 27, 31, 36, 52) if (count := run(size))}


@pytest.mark.parametrize("make", [convolutional, transformer])
def test_another_batch_size_or_sequence_length_compiles_nothing(make, tmp_path):
    """Each target has a new process, in which no other test has compiled what it lacks."""
    for name in targets.TARGETS:
        assert children.call(compiled_for_other_sizes, make.__name__, name, str(tmp_path)) == {}, name
