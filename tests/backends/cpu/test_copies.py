import itertools

import numpy as np
import pytest

import treadle as tr
from treadle._backends.codegen import targets
from treadle._tensor.modes import changed
from treadle._tensor.staging import Staged


@pytest.mark.parametrize("target", ["avx512", "avx2"])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("order", list(itertools.permutations(range(4))), ids=str)
def test_a_copy_in_any_order_moves_whole_lines_and_ragged_tiles_alike(order, step, target):
    x = np.arange(3 * 17 * 35 * 20, dtype=np.float32).reshape(3, 17, 35, 20)
    with changed(targets.FORCED, targets.TARGETS[target]):
        got = Staged(lambda x: tr.permute_dims(x[:, ::step], order), "cpu")(x)
    np.testing.assert_array_equal(got, x[:, ::step].transpose(order))
