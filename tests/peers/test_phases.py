import io

import numpy as np
import pytest
import torch

import treadle as tr


class Phase(torch.nn.Module):
    def forward(self, signal):
        spectrum = torch.stft(signal, 20, 5, window=torch.hamming_window(20), return_complex=False)
        return torch.atan2(spectrum[..., 1], spectrum[..., 0])


@pytest.mark.filterwarnings("ignore")
def test_an_exported_phase_is_the_one_that_pytorch_computes():
    signal = torch.randn((1, 200), generator=torch.Generator().manual_seed(0)) - 1
    signal[:, 150:] = 0
    torch.onnx.export(Phase(), (signal,), file := io.BytesIO(), input_names=["signal"], dynamo=False)
    [phase] = tr.Runner(file.getvalue()).run({"signal": signal.numpy()}).values()
    # The first frame is symmetric, so rounding decides its phases. The last ones are silent.
    np.testing.assert_allclose(phase[..., 1:32], Phase()(signal)[..., 1:32], atol=1e-4)
    assert not phase[..., 32:].any()
