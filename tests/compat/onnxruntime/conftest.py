import onnxruntime
import pytest

from treadle.compat import onnxruntime as ours


@pytest.fixture(params=[onnxruntime, ours], ids=["original", "ours"])
def ort(request, tmp_path, monkeypatch):
    """Each runtime in turn, in an empty folder. The original shows that the test asks for the right thing."""
    monkeypatch.chdir(tmp_path)
    return request.param
