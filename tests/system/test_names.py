import os

import pytest

from treadle._system import names


@pytest.fixture
def files(tmp_path):
    for name in "new", "old":
        (tmp_path / name).write_text(name)
    return tmp_path / "new", tmp_path / "old"


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_two_moves_replace_a_file_and_leave_no_other(files, tmp_path):
    names.replace_in_two_moves(*files)
    assert contents(tmp_path) == {"old": "new"}


@pytest.mark.parametrize("error", [PermissionError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", [0, 1])
def test_the_old_file_stays_if_either_move_fails(files, tmp_path, monkeypatch, failing, error):
    def rename(source, target, real=os.rename):
        if source == files[failing]:
            raise error
        real(source, target)

    monkeypatch.setattr(os, "rename", rename)
    with pytest.raises(error):
        names.replace_in_two_moves(*files)
    assert contents(tmp_path) == {"new": "new", "old": "old"}
