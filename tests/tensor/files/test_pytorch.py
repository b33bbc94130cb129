"""PyTorch's files and indexes of shards. tests/peers/test_files.py has those that PyTorch itself writes."""

import json
import os
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as tr
from tests.tensor.files.pytorch_files import CHECKPOINT, FLOATS, archive, call, named, storage, stream, tensor
from treadle import _limits

both = pytest.mark.parametrize("layout", [archive, stream])


@pytest.fixture
def load(tmp_path):
    def read(data):
        (tmp_path / "any.name").write_bytes(data)
        return tr.load(tmp_path / "any.name")

    return read


def strided(shape, strides, offset):
    return np.lib.stride_tricks.as_strided(FLOATS[offset:], shape, [4 * x for x in strides])


@both
def test_tensors_of_one_storage_see_each_others_writes(load, layout):
    found = load(layout(CHECKPOINT))
    model, expected = found["model"], FLOATS.reshape(4, 6).copy()
    model["column"][1] = expected[1, 5] = -1
    found["moments"][0][...] = expected[::2, 1:4] = -2
    assert_array_equal([model["weight"], model["tied"]], [expected] * 2)
    assert found["epoch"] == 3


def test_any_strides_within_the_storage_give_numpys_values(load):
    source, layouts = np.random.default_rng(0), []
    while len(layouts) < 400:
        shape, strides = source.integers([[1], [0]], [[5], [13]], (2, source.integers(4))).tolist()
        if (room := FLOATS.size - sum((n - 1) * step for n, step in zip(shape, strides, strict=True))) > 0:
            layouts.append((shape, strides, int(source.choice([0, room // 2, room - 1]))))
    with tr.settings(device="reference"):
        for x, layout in zip(load(archive([tensor(*x) for x in layouts])), layouts, strict=True):
            assert_array_equal(x.numpy(), strided(*layout), strict=True, err_msg=str(layout))


@pytest.mark.parametrize("count", [3, 1 << 20])
@pytest.mark.parametrize(
    ("kind", "dtype"), [("Short", tr.int16), ("Double", tr.float64), ("BFloat16", tr.bfloat16)]
)
def test_a_big_endian_archive_is_read(load, kind, dtype, count):
    values = (np.arange(count) % 100).astype(dtype)
    swapped = values.view(f"u{dtype.itemsize}").byteswap()
    x = load(archive(tensor([count], [1], 0, storage("0", kind, count)), {"0": swapped}, byteorder=b"big"))
    assert_array_equal((x + 1).numpy(), (values + 1).astype(dtype), strict=True)


def test_each_part_of_a_big_endian_complex_number_is_swapped(load):
    within = storage("0", "ComplexFloat", 12)
    data = archive(tensor([2], [1], 1, within), {"0": FLOATS.byteswap()}, byteorder=b"big")
    assert load(data).tolist() == [2 + 3j, 4 + 5j]


def test_the_spellings_of_python_2_and_of_the_first_releases_are_read(load):
    part = storage("0", "cuda.Float", 24, {"tuple": ["view", 10, 4]})
    old = call("torch._utils._rebuild_tensor", part, 1, {"tuple": [2]}, {"tuple": [2]})
    pairs = [[{"raw": b"U\x02\xc3\xa9"}, call("torch.nn.parameter.Parameter", old, True)]]
    found = load(stream(call("collections.OrderedDict", pairs)))
    assert (found["é"].tolist(), found["é"].requires_grad) == ([11, 13], True)


def test_an_archive_that_was_zipped_again_is_read(load):
    assert load(archive(tensor([2], [5]), method=zipfile.ZIP_DEFLATED)).tolist() == [0, 5]


@both
def test_a_file_over_the_budget_is_mapped_and_checked(load, layout, tmp_path):
    values = np.arange(1 << 21, dtype="<f4")
    data = layout(tensor([2048, 1024], [1, 2048], 0, storage(count=values.size)), {"0": values})
    load(layout(CHECKPOINT))
    fitting = load(data)
    with tr.settings(memory_limit="1MB"):
        tracemalloc.start()
        spilled, first, second = tr.stats().bytes_spilled, load(data), tr.load(tmp_path / "any.name")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (peak < 1 << 20, tr.stats().bytes_spilled) == (True, spilled)
        assert first[3, 2].item() == 2 * 2048 + 3
        with (tmp_path / "any.name").open("r+b") as file:
            file.write(b"changed")
        with pytest.raises(tr.TreadleError, match="has changed"):
            second.numpy()
    assert_array_equal(fitting, values.reshape(1024, 2048).T)


def test_vast_views_of_a_small_storage_cost_nothing_until_they_are_read(load):
    views = [
        tensor([1 << 20, 1 << 20], [0, 0], 7),
        tensor([2] * 23, [1] * 23),
        tensor([0, 9], [1 << 62] * 2, 99),
    ]
    expanded, overlapping, empty = load(archive(views))
    assert (expanded[-1, -1].item(), overlapping.size, empty.numpy().shape) == (7, 1 << 23, (0, 9))
    with pytest.raises(tr.TreadleError, match="saved expanded"):
        expanded[0, 0] = 1


def test_overlapping_rows_refuse_a_write_that_their_base_would_miss(load):
    base, windows = load(archive([tensor([4], [1]), tensor([3, 2], [1, 1])]))
    for target in windows, windows[1]:
        with pytest.raises(tr.TreadleError, match="overlapping rows"):
            target[...] = -1
    assert_array_equal(windows, np.lib.stride_tricks.sliding_window_view(base.numpy(), 2))


@both
@pytest.mark.parametrize(
    "name", ["os.mkdir", "builtins.eval", "torch.load", "torch.storage._load_from_bytes", "this.s"]
)
def test_a_name_that_is_not_listed_is_refused_and_not_run(load, layout, name, tmp_path, capsys):
    with pytest.raises(tr.FormatError, match=f"uses {name}, but only"):
        load(layout(call(name, str(tmp_path / "made"))))
    assert not (tmp_path / "made").exists() and not capsys.readouterr().out


def raw(data):
    return {"raw": data}


DOUBLING = b"".join(b"h%ch%c\x86q%c" % (n, n, n + 1) for n in range(60))
REFUSED = {
    "runs past the end": tensor([5, 5], [5, 1]),
    "past the end of a storage of 24": tensor([2], [1 << 62]),
    "from element 24": tensor([], [], 24),
    "not an integer from 0": tensor([2], [-1], 5),
    "an offset is not": tensor([2.0], [1]),
    "has 2 strides": tensor([2], [1, 1]),
    "the limit is 1,099": tensor([1 << 40, 2], [0, 0]),
    "65 axes": tensor([1] * 65, [1] * 65),
    "has 96 bytes, not|is truncated": tensor([1], [1], 0, storage(count=1 << 50)),
    "lacks the storage|other storages": tensor([1], [1], 0, storage("../0")),
    "two sizes": [storage(), storage(count=3)],
    "lies outside it": storage("0", "Float", 24, {"tuple": ["view", 22, 4]}),
    "_rebuild_tensor_v2 the wrong arguments": tensor([1], [1], 0, "text"),
    "holds torch.Size itself": [storage(), {"name": "torch.Size"}],
    "calls what is no function": call("torch.FloatStorage", 1 << 40),
    "bytearray the wrong": call("builtins.bytearray", 1 << 40),
    "encode the wrong": call("_codecs.encode", "text", "rot13"),
    "instruction EXT1": raw(b"\x82\x01"),
    "truncated, malformed": raw(b"\x8e" + (1 << 60).to_bytes(8, "little")),
    "more than 64 containers inside": [storage(), raw(b"]" * 100_000 + b"a" * 99_999)],
    "containers inside each other": [storage(), raw(b"]q\0h\0a")],
    "with those that it repeats": [storage(), raw(b"Nq\0" + DOUBLING)],
    "a key must be": raw(b"})" + b"\x85" * 300_000 + b"Ns"),
    "short tuple": [raw(b"Nq\0" + DOUBLING), raw(b"}h\x3cNs")],
    "one hash": {"dict": [[n * (2**61 - 1), None] for n in range(99)]},
    "over and over": [raw(b"(" + b"N" * 9999 + b"t\x85q\0c__builtin__\nset\nq\1" + b"h\1h\0R" * 9999)],
}


@both
@pytest.mark.parametrize("message", REFUSED)
def test_a_hostile_pickle_is_refused_with_its_fault(load, layout, message):
    with pytest.raises(tr.FormatError, match=message):
        load(layout(REFUSED[message]))


def test_a_far_place_in_the_memo_allocates_nothing(load):
    assert load(archive(raw(b"K\x07r\xff\xff\xff\x7f"))) == 7


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (archive(None, **{"constants.pkl": b""}), "TorchScript"),
        (archive(None, byteorder=b"middle"), "neither little nor big"),
        (archive(raw(b"N" * 5_000_000), method=zipfile.ZIP_DEFLATED), "bytes of pickle"),
        (archive(CHECKPOINT).replace(FLOATS.tobytes(), FLOATS[::-1].tobytes()), "CRC"),
        (stream(CHECKPOINT, {"0": FLOATS.view("<f8")}), "not as long"),
        (b"sys_info".ljust(257, b"\0") + b"ustar", "a tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_container_is_named(load, data, message):
    with pytest.raises(tr.FormatError, match=message):
        load(data)


@pytest.mark.parametrize("limit", ["MOST_TENSORS", "MOST_CONTAINERS"])
def test_the_counts_are_limited(load, monkeypatch, limit):
    monkeypatch.setattr(_limits, limit, 3)
    with pytest.raises(tr.FormatError, match="more than 3"):
        load(archive(CHECKPOINT))


@both
def test_every_truncation_is_refused(load, layout):
    data = layout(named(x=tensor([2], [1])))
    for length in range(len(data)):
        with pytest.raises(tr.FormatError):
            load(data[:length])


@pytest.fixture
def shards(tmp_path):
    (folder := tmp_path / "snapshot").mkdir()
    tr.save(tmp_path / "blob.safetensors", {"a": FLOATS, "c": -FLOATS})
    (os.symlink if os.name == "posix" else os.link)(tmp_path / "blob.safetensors", folder / "1.safetensors")
    (folder / "2.bin").write_bytes(archive(named(b=tensor([2], [3]))))

    def read(text=None, **homes):
        (folder / "index.json").write_text(
            text or json.dumps({"metadata": {}, "weight_map": homes}, indent=2)
        )
        return tr.load(folder / "index.json")

    return read


def test_an_index_gathers_its_shards_in_its_own_order(shards):
    found = shards(c="1.safetensors", b="2.bin", a="1.safetensors")
    assert [(name, x[1].item()) for name, x in found.items()] == [("c", -1), ("b", 3), ("a", 1)]


@pytest.mark.parametrize(
    ("message", "index"),
    [
        ("outside its folder", {"a": "../blob.safetensors"}),
        ("outside its folder", {"a": "/blob.safetensors"}),
        ("not a file beside it", {"a": "3.bin"}),
        ("not a file beside it", {"a": "\0"}),
        ("says that 'a' is in .*2.bin", {"a": "2.bin"}),
        ("says that 'a' is in .*index.json", {"a": "index.json"}),
        ("no weight_map", {"a": 1}),
        ("no weight_map", {"text": '{"hidden_size": 768}'}),
        ("damaged JSON", {"text": '{"a": ' + "[" * 100_000}),
    ],
)
def test_a_wrong_index_is_explained(shards, message, index):
    with pytest.raises(tr.TreadleError, match=message):
        shards(**index)
