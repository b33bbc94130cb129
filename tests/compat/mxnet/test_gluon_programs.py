"""Layers, losses, optimizers and the rest give what MXNet 1.9.1 gave."""

import numpy as np
import pytest

from tests.compat.mxnet.gluon_programs import PROGRAMS, RECORDED, results
from treadle.compat import mxnet as mx

# Bytes over 256, which OpenCV computes in fixed point.
ROUNDED = {"resampled_records": 1 / 256}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_gives_the_recorded_results(name):
    mx.random.seed(0)
    with np.load(RECORDED) as recorded:
        wanted = [recorded[key] for key in recorded if key.startswith(f"{name}/")]
    for got, want in zip(results(mx, name), wanted, strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=2e-4, atol=ROUNDED.get(name, 2e-5), strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)
