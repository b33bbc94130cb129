"""A loaded tensor has the values that its file had, or raises."""

import os
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as tr
from tests.systems import posix, truncates
from tests.tensor.files.test_formats import LARGE, SUFFIXES, load, save
from treadle._storage import reading
from treadle.data import DataLoader


def mapped(path):
    with tr.settings(memory_limit="1MB"):
        return load(path)


def emptied(path):
    path.write_bytes(b"")


def copied_over(path):
    save(other := path.with_stem("other"), LARGE + 1)
    shutil.copyfile(other, path)


def copied_over_with_its_old_time(path):
    status = path.stat()
    copied_over(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def patched(path):
    with path.open("r+b") as file:
        file.seek(1000)
        file.write(b"\1" * 8)


def moved_and_patched(path):
    patched(path.rename(path.with_stem("moved")))


def emptied_through_another_link(path):
    (other := path.with_stem("other")).hardlink_to(path)
    path.unlink()
    emptied(other)


WRITES = [
    emptied,
    copied_over,
    copied_over_with_its_old_time,
    patched,
    moved_and_patched,
    emptied_through_another_link,
]
spoiled = patched if os.name == "nt" else emptied
READS = {
    "numpy": lambda x: x.numpy(),
    "sum": lambda x: x.sum().item(),
    "element": lambda x: x[-1, -1, -1].item(),
    "slice": lambda x: (x[3:5] * 2).numpy(),
    "sort": lambda x: tr.sort(x).numpy(),
    "jit": tr.jit(lambda x: x.max()),
    "print": str,
    "pickle": pickle.dumps,
    "loader": lambda x: [batch.numpy() for batch in DataLoader(x, 10)],
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_that_fits_the_budget_may_be_rewritten(tmp_path, suffix, write):
    save(path := tmp_path / f"a{suffix}", LARGE)
    pending = load(path) * 2
    write(path)
    assert_array_equal(pending.numpy(), LARGE * 2)


@pytest.mark.parametrize(
    "write", [x if x in (patched, moved_and_patched) else pytest.param(x, marks=truncates) for x in WRITES]
)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_pending_work_on_a_mapped_file_raises_once_it_is_rewritten(tmp_path, suffix, write):
    save(path := tmp_path / f"a{suffix}", LARGE)
    pending = mapped(path) * 2
    write(path)
    with pytest.raises(tr.TreadleError, match="has changed since it was loaded"):
        pending.numpy()


@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_every_way_to_read_a_mapped_file_checks_it(tmp_path, device, read):
    save(path := tmp_path / "a.npy", LARGE)
    with tr.settings(device=device):
        read(x := mapped(path))
        spoiled(path)
        with pytest.raises(tr.TreadleError, match="has changed since it was loaded"):
            read(x)


def test_values_that_await_a_copy_are_checked_too(tmp_path):
    np.save(path := tmp_path / "a.npy", LARGE.astype(">f4"))
    x = mapped(path)
    spoiled(path)
    with pytest.raises(tr.TreadleError, match="has changed since it was loaded"):
        x.numpy()


@pytest.mark.skipif(os.name == "nt", reason="Windows does not promise to stamp such a write")
def test_a_write_through_the_memmap_that_made_the_file_is_noticed(tmp_path):
    array = np.lib.format.open_memmap(path := tmp_path / "a.npy", "w+", LARGE.dtype, LARGE.shape)
    array[...] = LARGE
    array.flush()
    os.utime(path, (0, 0))
    array[0] = LARGE[0]
    if not path.stat().st_mtime:
        pytest.skip("this file system never stamps such a write")
    x = mapped(path)
    array[0] = -1
    with pytest.raises(tr.TreadleError, match="has changed since it was loaded"):
        x.numpy()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_save_of_changed_values_leaves_the_target(tmp_path, suffix):
    save(path := tmp_path / "a.npy", LARGE)
    save(target := tmp_path / f"b{suffix}", LARGE)
    x = mapped(path)
    spoiled(path)
    with pytest.raises(tr.TreadleError, match="has changed since it was loaded"):
        save(target, x)
    assert_array_equal(load(target).numpy(), LARGE)


@pytest.mark.parametrize(
    "change",
    [os.unlink, lambda x: x.rename(x.with_stem("b")), lambda x: x.chmod(0o400), lambda x: save(x, -LARGE)],
    ids=["deleted", "moved", "protected", "replaced"],
)
def test_a_mapped_file_may_change_in_ways_that_keep_its_bytes(tmp_path, change):
    save(path := tmp_path / "a.npy", LARGE)
    x = mapped(path)
    change(path)
    assert_array_equal((x + 1).numpy(), LARGE + 1)


@pytest.mark.parametrize("limit", [pytest.param("1MB", marks=truncates), "1GB"])
def test_numpy_may_save_over_the_file_that_was_loaded(tmp_path, limit):
    npy, npz = tmp_path / "a.npy", tmp_path / "a.npz"
    save(npy, LARGE)
    save(npz, LARGE)
    with tr.settings(memory_limit=limit):
        np.save(npy, tr.load(npy))
        np.save(npy, tr.load(npy).numpy())
        np.savez(npz, **tr.load(npz))
    assert_array_equal(np.load(npy), LARGE)
    with np.load(npz) as archive:
        assert_array_equal(archive["x"], LARGE)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_saving_a_mapped_tensor_over_its_file_makes_no_copy(tmp_path, suffix):
    save(path := tmp_path / f"a{suffix}", LARGE)
    spilled = tr.stats().bytes_spilled
    with tr.settings(memory_limit="1MB"):
        save(path, load(path))
    assert tr.stats().bytes_spilled == spilled
    assert_array_equal(load(path).numpy(), LARGE)


@posix
def test_mapped_and_spilled_tensors_hold_no_descriptors(tmp_path):
    save(path := tmp_path / "a.npy", LARGE)
    before = len(os.listdir("/dev/fd"))
    with tr.settings(memory_limit="1MB"):
        tensors = [tr.load(path) for _ in range(20)] + [tr.asarray(LARGE) for _ in range(5)]
    assert len(os.listdir("/dev/fd")) <= before
    assert {x.max().item() for x in tensors} == {LARGE.max()}


def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path, monkeypatch):
    save(path := tmp_path / "a.npy", LARGE)
    fill = reading.fill
    monkeypatch.setattr(reading, "fill", lambda *arguments: emptied(path) or fill(*arguments))
    with pytest.raises(tr.TreadleError, match="changed while it was being read"):
        tr.load(path)
