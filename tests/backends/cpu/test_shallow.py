import numpy as np
import pytest

import treadle as tr
from treadle._backends.codegen import targets
from treadle._backends.cpu.kernels import shallow
from treadle._tensor.modes import changed
from treadle.nn import functional


def levels(x):
    return (x * 20).astype(tr.int8).astype(tr.int32)


CASES = {
    "clamped": (lambda x, w, b: tr.clip(x @ w + b, 0, 6), [(601, 16), (16, 100), (100,)]),
    "two results": (lambda x, w, y: [z := x @ w + y, z > 0], [(4, 83, 40), (40, 64), (4, 83, 64)]),
    "scaled by row": (lambda x, w, s: (x @ w) * (s + 1), [(700, 7), (7, 48), (700, 1)]),
    "patches": (
        lambda *x: tr.moveaxis(functional.relu(functional.conv2d(*x, 2, 1)), 1, 3),
        [(2, 3, 20, 70), (32, 3, 3, 3), (32,)],
    ),
    "integers": (lambda x, w: levels(x) @ levels(w) + 1, [(300, 32), (32, 64)]),
}


@pytest.mark.parametrize("target", ["avx512", "avx2", "neon"])
@pytest.mark.parametrize("case", CASES)
def test_an_epilogue_in_registers_changes_no_bit(case, target, monkeypatch):
    (function, shapes), rng = CASES[case], np.random.default_rng(0)
    arrays, tiles, tile_for = [rng.standard_normal(x, np.float32) for x in shapes], [], shallow.tile_for
    with changed(targets.FORCED, targets.TARGETS[target]), tr.settings(device="cpu"):
        monkeypatch.setattr(shallow, "tile_for", lambda *given: tiles.append(tile_for(*given)) or tiles[-1])
        got = tr.jit(function)(*map(tr.asarray, arrays))
        monkeypatch.setattr(shallow, "tile_for", lambda *_: None)
        tr.testing.assert_close(got, tr.jit(function)(*map(tr.asarray, arrays)), rtol=0, atol=0)
    assert any(tiles)
