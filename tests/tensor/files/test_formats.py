import gzip
import io
import itertools
import json
import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import treadle as tr
from treadle._graph.dtypes import ALL
from treadle._tensor.files import load_with_metadata, save_with_metadata
from treadle.testing import assert_close

SUFFIXES = [".npy", ".npz", ".safetensors"]
LARGE = np.arange(600_000, dtype=np.float32).reshape(20, 100, 300)
SMALL = LARGE[:2, :3, :4].copy()


def save(path, array):
    tr.save(path, array if path.suffix == ".npy" else {"x": array})


def load(path):
    return tr.load(path) if path.suffix == ".npy" else tr.load(path)["x"]


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


def npy_bytes(array, **options):
    np.lib.format.write_array(stream := io.BytesIO(), array, **options)
    return stream.getvalue()


def zip_bytes(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def safetensors_bytes(**changes):
    header = json.dumps({"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(8)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_dtype_comes_back(tmp_path, suffix, shape):
    for dtype in ALL:
        array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
        save(tmp_path / f"a{suffix}", tr.asarray(array))
        assert_same(load(tmp_path / f"a{suffix}"), array)


def test_other_readers_agree(tmp_path):
    for suffix in SUFFIXES:
        save(tmp_path / f"a{suffix}", np.asfortranarray(SMALL.astype(">f4")))
    assert_same(np.load(tmp_path / "a.npy"), SMALL)
    with np.load(tmp_path / "a.npz") as archive:
        assert_same(dict(archive), {"x": SMALL})
    assert_same(safetensors.numpy.load_file(tmp_path / "a.safetensors"), {"x": SMALL})


@pytest.mark.parametrize(
    ("array", "limit"), [(SMALL, None), (LARGE, None), (LARGE, "1MB")], ids=["small", "large", "mapped"]
)
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
@pytest.mark.parametrize("write", [np.save, np.savez, np.savez_compressed])
def test_numpys_files_load_in_any_layout(tmp_path, write, dtype, order, array, limit):
    path, stored = tmp_path / ("a.npy" if write is np.save else "a.npz"), array.astype(dtype, order)
    write(path, stored) if write is np.save else write(path, x=stored)
    with tr.settings(memory_limit=limit):
        assert_same(load(path) + 0, array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_loads_whatever_the_file_is_called(tmp_path, version):
    (tmp_path / "weights").write_bytes(npy_bytes(SMALL, version=version))
    assert_same(tr.load(str(tmp_path / "weights")), SMALL)


def test_an_archive_zipped_by_hand_loads(tmp_path):
    members = {"run/": b"", "run/x.npy": npy_bytes(SMALL), "__MACOSX/run/._x.npy": b"\0\5\26\7"}
    (tmp_path / "a.zip").write_bytes(zip_bytes(members, zipfile.ZIP_DEFLATED))
    assert_same(tr.load(tmp_path / "a.zip"), {"run/x": SMALL})


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
@pytest.mark.parametrize(
    "names", [[], ["file", "allow_pickle", "", "a/b", "../c", "d/", "x", "x.npy", "вес"]]
)
def test_any_names_will_do(tmp_path, suffix, names):
    values = {name: np.array(number) for number, name in enumerate(names)}
    tr.save(tmp_path / f"a{suffix}", values)
    assert_same(tr.load(tmp_path / f"a{suffix}"), values)


def test_metadata_travels_in_the_header(tmp_path):
    save_with_metadata(tmp_path / "a.checkpoint", {"x": SMALL}, {"step": "3"})
    assert_same(load_with_metadata(tmp_path / "a.checkpoint"), ({"x": SMALL}, {"step": "3"}))


@pytest.mark.parametrize("limit", ["1MB", "1GB"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_our_large_files_are_used_without_spilling_and_never_written(tmp_path, suffix, limit):
    save(path := tmp_path / f"a{suffix}", LARGE)
    spilled = tr.stats().bytes_spilled
    with tr.settings(memory_limit=limit):
        x = load(path)
        assert x.max().item() == LARGE.max()
    assert tr.stats().bytes_spilled == spilled
    x += 1
    assert_same([x, load(path)], [LARGE + 1, LARGE])


def test_mapping_copies_nothing_even_if_kernels_need_a_copy(tmp_path):
    np.savez(tmp_path / "a.npz", odd=LARGE, swapped=LARGE.astype(">f4"), fortran=np.asfortranarray(LARGE))
    load = tr.load  # its module is imported on first use
    tracemalloc.start()
    try:
        with tr.settings(memory_limit="5MB"):
            load(tmp_path / "a.npz")
        assert tracemalloc.get_traced_memory()[1] < LARGE.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_cut_anywhere_is_called_truncated(tmp_path, suffix):
    save(path := tmp_path / f"a{suffix}", SMALL)
    for size in range(path.stat().st_size - 1, 0, -1):
        os.truncate(path, size)
        with pytest.raises(tr.TreadleError, match=rf"a\{suffix} is (a )?truncated"):
            tr.load(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_byte_raises_nothing_but_our_errors(tmp_path, suffix):
    save(path := tmp_path / f"a{suffix}", SMALL)
    whole, refused = path.read_bytes(), 0
    with path.open("r+b", buffering=0) as file:
        for position, byte in itertools.product(range(len(whole)), b"\0\xff\x0e-(9"):
            file.seek(0)
            file.write(whole[:position] + bytes([byte]) + whole[position + 1 :])
            try:
                tr.load(path)
            except tr.TreadleError:
                refused += 1
    assert refused > 100


class Trap:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


FOREIGN = {
    "is empty": b"",
    "is a pickle": pickle.dumps(Trap()),
    "pickled objects": npy_bytes(np.array([Trap()])),
    "uses _pytest.outcomes": zip_bytes({"model/data.pkl": pickle.dumps(Trap())}),
    "holds datetime64": npy_bytes(np.zeros(2, "M8[s]")),
    "labels.npy in .* holds <U3": zip_bytes({"labels.npy": npy_bytes(np.array(["cat"]))}),
    "notes.txt in .* is not a NumPy array": zip_bytes({"notes.txt": b"hello"}),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "an image; decode it": b"\x89PNG\r\n\x1a\n" + bytes(8),
    "web page": b"<!DOCTYPE html>",
    "compressed": gzip.compress(npy_bytes(SMALL)),
    "starts with b'1,2,3": b"1,2,3\n4,5,6\n",
    "holds F8_E4M3": safetensors_bytes(dtype="F8_E4M3"),
    "is not a shape": safetensors_bytes(shape=[-2]),
    "bytes 0 to 8 do not fit 'x'": safetensors_bytes(shape=[1]),
    "damaged header": safetensors_bytes(data_offsets=None),
}


@pytest.mark.parametrize("words", FOREIGN)
def test_a_foreign_file_is_named_for_what_it_is(tmp_path, words):
    (tmp_path / "a.npy").write_bytes(FOREIGN[words])
    with pytest.raises(ValueError, match=words) as caught:
        tr.load(tmp_path / "a.npy")
    assert isinstance(caught.value, tr.TreadleError)


def test_complex64_is_safetensors_own(tmp_path):
    tr.save(path := tmp_path / "a.safetensors", {"z": np.complex64([1 + 2j])})
    assert safetensors.numpy.load_file(path)["z"].tolist() == tr.load(path)["z"].tolist() == [1 + 2j]


def test_a_path_that_is_no_file_is_explained(tmp_path):
    for path, error in [
        (tmp_path / "a.npy", FileNotFoundError),
        (tmp_path, OSError),
        (io.BytesIO(), TypeError),
    ]:
        with pytest.raises(error, match=r"cannot read|needs the path") as caught:
            tr.load(path)
        assert isinstance(caught.value, tr.TreadleError)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("a.pt", SMALL, "must end in .npy"),
        ("a.npy", {"x": SMALL}, "holds one tensor"),
        ("a.npz", SMALL, "holds a dict"),
        ("a.npz", {1: SMALL}, "names must be strings"),
        ("a.npz", {"x": SMALL, "a\0b": SMALL}, "cannot hold the name"),
        ("a.npz", {"nested": {"x": SMALL}}, "cannot store 'nested', a dict"),
        ("a.safetensors", {"__metadata__": SMALL}, "reserves the name"),
        ("a.safetensors", {"z": np.complex128([1])}, "has no complex128, which 'z' is"),
        ("absent/a.npy", SMALL, "cannot write .*a.npy: No such file"),
    ],
)
def test_a_bad_save_is_explained_and_leaves_nothing(tmp_path, name, value, words):
    with pytest.raises(tr.TreadleError, match=words):
        tr.save(tmp_path / name, value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_saving_onto_the_loaded_file_keeps_both_values(tmp_path, suffix):
    save(path := tmp_path / f"a{suffix}", LARGE)
    old = load(path)
    save(path, old[0] + 1)
    assert_same([old, load(path)], [LARGE, LARGE[0] + 1])


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda path: tr.save({"x": SMALL}, path), "the path comes first"),
        (lambda path: tr.save(path, tr.nn.Linear(1, 1)), r"pass its \.state_dict\(\)"),
        (lambda path: tr.load(path, mmap_mode="r"), "always mapped"),
        (lambda path: tr.load(f"{path}\0"), "null character"),
        (lambda path: tr.load(path, map_location="cpu"), "settings"),
    ],
)
def test_a_wrong_call_gets_advice(tmp_path, call, advice):
    with pytest.raises(tr.TreadleError, match=advice):
        call(tmp_path / "weights.safetensors")
