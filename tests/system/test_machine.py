import os

import numpy as np
import pytest

from treadle import _settings, _system
from treadle._system.mapping import Mapping


def test_the_default_memory_limit_is_half_of_the_machines(monkeypatch):
    """/proc is there under Wine too, and so gives a second opinion."""
    if not os.path.exists("/proc/meminfo"):
        pytest.skip("nothing else tells the machine's memory")
    with open("/proc/meminfo") as lines:
        total = int(next(lines).split()[1]) * 1024
    monkeypatch.setattr(_system.cgroups, "memory_limits", list)
    assert _settings.Settings().memory_limit == pytest.approx(total / 2, rel=0.01)


@pytest.mark.parametrize("access", ["read", "write", "copy"])
def test_a_mapping_leaves_its_file_where_it_was_and_free_to_move(tmp_path, access):
    (path := tmp_path / "file").write_bytes(b"0123456789")
    with path.open("r+b", buffering=0) as file:
        file.seek(4)
        mapping = Mapping(file, 0, 10, access)
        assert file.tell() == 4
    path.rename(tmp_path / "moved")
    assert np.asarray(mapping).tobytes() == b"0123456789"
