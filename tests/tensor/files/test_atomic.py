import errno
import os
import stat

import pytest

import treadle as tr
from tests.systems import posix
from treadle._tensor.files.atomic import replacing


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.npz").write_text("old")
    return tmp_path / "a.npz"


def test_the_file_changes_only_when_the_block_ends(path):
    with replacing(path) as draft:
        draft.write_text("new")
        assert (path.read_text(), draft.suffix) == ("old", ".npz")
    assert (path.read_text(), list(path.parent.iterdir())) == ("new", [path])


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failure_keeps_the_old_file_and_leaves_no_other(path, error):
    with pytest.raises(type(error)), replacing(path) as draft:
        draft.write_text("half")
        raise error
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


def test_a_system_error_names_the_users_file_and_keeps_its_number(path):
    with pytest.raises(tr.TreadleError, match=r"cannot write .*a\.npz: No space") as caught, replacing(path):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.errno == errno.ENOSPC


@posix
@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_permissions_are_kept_or_follow_the_umask(path, suffix):
    target = path.with_name(f"b{suffix}")
    tr.save(target, {"x": 1})
    assert target.stat().st_mode == path.stat().st_mode
    for mode in (0o600, 0o666):
        target.chmod(mode)
        tr.save(target, {"x": 1})
        assert stat.S_IMODE(target.stat().st_mode) == mode


@posix
def test_a_link_is_followed(path):
    (link := path.with_name("latest.npz")).symlink_to(path.name)
    tr.save(link, {"x": 1})
    assert link.is_symlink()
    assert tr.load(path)["x"].item() == 1


@posix
def test_only_a_plain_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.npy")
    (folder := tmp_path / "folder.npy").mkdir()
    for target in (pipe, folder):
        with pytest.raises(tr.TreadleError, match="not a file"):
            tr.save(target, 1)
    assert pipe.is_fifo()


def test_a_write_protected_file_is_refused(path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind the superuser
    with pytest.raises(tr.TreadleError, match="write-protected"):
        tr.save(path, {"x": 1})
    assert path.read_text() == "old"


def test_the_longest_name_can_be_saved(tmp_path):
    tr.save(target := tmp_path / ("a" * 251 + ".npy"), 1)
    assert tr.load(target).item() == 1
