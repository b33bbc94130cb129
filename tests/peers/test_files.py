"""Files that PyTorch writes."""

import argparse
import collections

import numpy as np
import pytest

import treadle as tr
from treadle._graph import dtypes
from treadle.cli import main

torch = pytest.importorskip("torch")


@pytest.fixture(params=[True, False], ids=["zip", "older"])
def carried(request, tmp_path):
    def carry(value, **options):
        torch.save(value, tmp_path / "a.pt", _use_new_zipfile_serialization=request.param, **options)
        return tr.load(tmp_path / "a.pt")

    return carry


def plain(value):
    if isinstance(value, tr.Tensor | torch.Tensor):
        return (
            str(value.dtype).removeprefix("torch."),
            tuple(value.shape),
            value.tolist(),
            value.requires_grad,
        )
    if isinstance(value, dict):
        return type(value), [(key, plain(item)) for key, item in value.items()]
    return type(value), list(map(plain, value)) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("dtype", dtypes.EVERY, ids=str)
def test_every_dtype(carried, dtype):
    x = torch.arange(-3, 9).reshape(3, 4).to(getattr(torch, dtype.name))
    values = [x, x.T[1:], x[0, 0], x[:0]]
    assert plain(carried(values)) == plain(values)
    assert carried(x.dtype) is dtype


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_plain_values_in_every_protocol(carried, protocol):
    marked, weight = torch.ones(2), torch.nn.Parameter(torch.ones(1))
    marked.note = weight.note = "dropped"
    value = {
        "numbers": (0, -1, 255, 65536, 1 << 70, 0.5, float("inf"), 1j, True, None),
        "text": ["", "é\n", b"", b"\xff\0", bytearray(b"a"), bytearray()],
        (1, "a"): collections.OrderedDict(z=[{2, 3}, frozenset([4])], a=collections.Counter("aab")),
        7: ((torch.ones(1, requires_grad=True), marked), weight, torch.nn.Parameter(torch.ones(1), False)),
        "long": list(range(2500)),
        "buffer": torch.nn.Buffer(torch.zeros(1)),
    }
    assert plain(carried(value, pickle_protocol=protocol)) == plain(value)
    assert carried([torch.Size([2, 3]), torch.device("cuda:1")], pickle_protocol=protocol) == [
        (2, 3),
        "cuda:1",
    ]


def views(x):
    return [
        *(x, x[1], x[..., 1], x[::2, 1:, ::3], x[1:, ::2, 2:], x.permute(2, 0, 1)[1::2], x[-1, -1, -1:]),
        *(x.flatten()[7:31].view(2, 12).T, x[0].diagonal(), x[:, :1].expand(5, 3, 7), x.flatten()[3::11]),
    ]


def test_views_have_the_same_values_and_share_the_same_writes(carried):
    theirs = views(torch.arange(105.0).reshape(5, 3, 7))
    ours = carried(theirs)
    for number in range(len(theirs) - 2):
        assert plain(ours) == plain(theirs)
        ours[number][...] *= 2
        theirs[number] *= 2
    assert plain(ours) == plain(theirs)


def test_each_view_alone_and_those_that_overlap(carried):
    x = torch.arange(105.0).reshape(5, 3, 7)
    images = x[None].contiguous(memory_format=torch.channels_last)
    for view in [*views(x), images, x.unfold(2, 3, 2), x.as_strided((3, 3), (2, 3), 1), x._neg_view()]:
        assert plain(carried(view)) == plain(view)


def test_a_conjugate_that_was_not_yet_computed(carried):
    z = torch.tensor([[1 + 2j, 3 - 4j]], requires_grad=True)
    for view in z.conj(), z.mH, z.conj().imag, torch.view_as_real(z):
        assert plain(carried(view)) == plain(view)


def test_an_archive_without_checksums(carried):
    torch.serialization.set_crc32_options(False)
    try:
        assert carried(torch.ones(2)).tolist() == [1, 1]
    finally:
        torch.serialization.set_crc32_options(True)


def test_training_goes_on_from_a_checkpoint(carried):
    def make(nn, optim):
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
        return model, optim.AdamW(model.parameters(), 0.01, eps=1e-3)

    def step(x, model, optimizer):
        optimizer.zero_grad()
        (loss := ((model(x) - 1) ** 2).mean()).backward()
        optimizer.step()
        return loss.item()

    torch.manual_seed(0)
    x, theirs, ours = torch.randn(8, 3), make(torch.nn, torch.optim), make(tr.nn, tr.optim)
    step(x, *theirs)
    states = carried([part.state_dict() for part in theirs])
    assert states[0]._metadata == theirs[0].state_dict()._metadata
    for part, state in zip(ours, states, strict=True):
        part.load_state_dict(state)
    for _ in range(4):
        assert step(x.numpy(), *ours) == pytest.approx(step(x, *theirs), rel=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("torch.nn.modules.linear.Linear.*state_dict", lambda: torch.nn.Linear(1, 1)),
        ("argparse.Namespace", argparse.Namespace),
        ("numpy.*Python numbers", lambda: np.float64(1)),
        ("sparse.*to_dense", lambda: torch.eye(2).to_sparse()),
        ("dequantize", lambda: torch.quantize_per_tensor(torch.ones(1), 1, 0, torch.qint8)),
        ("torch.float8_e5m2.*cast", lambda: torch.ones(1).to(torch.float8_e5m2)),
        ("meta device", lambda: torch.ones(1, device="meta")),
    ],
)
def test_anything_else_is_refused_by_name(carried, message, make):
    with pytest.raises(tr.FormatError, match=message):
        carried({"entry": make()})


def test_converted_weights_that_were_tied_load_strictly_in_pytorch(tmp_path):
    from safetensors.torch import load_file

    first, second = (torch.nn.Sequential(torch.nn.Embedding(5, 2), torch.nn.Linear(2, 5)) for _ in range(2))
    first[1].weight = first[0].weight
    torch.save(first.state_dict(), source := tmp_path / "a.bin")
    with pytest.raises(SystemExit, match="0"):
        main(["convert", str(source), "-o", str(target := tmp_path / "a.safetensors")])
    second.load_state_dict(load_file(target))
    assert plain(second.state_dict()) == plain(first.state_dict())
