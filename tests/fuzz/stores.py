"""Damaged files of arrays, records and training state, and reading them whole."""

import copy
import io
import json
import struct
import zipfile

import numpy as np

import treadle as tr
import treadle.compat.mxnet as mx
from tests.fuzz import mutations
from tests.tensor.files import pytorch_files
from treadle.compat.mxnet.ndarray import _files
from treadle.training import load_checkpoint, save_checkpoint

DESCRIPTIONS = [
    "<f4",
    ">f8",
    "|b1",
    "<V2",
    "|O",
    "<U0",
    "<c8",
    "2f4",
    "f4,i4",
    "<M8[s]",
    [("a", "<f4")],
    ("<f4", 2),
]


def _values(loaded):
    items = loaded.values() if isinstance(loaded, dict) else loaded if isinstance(loaded, list) else [loaded]
    return [np.asarray(x) for x in items if x is not None]


def _loading(path, data, load=tr.load):
    path.write_bytes(data)
    return lambda: _values(load(path))


def _npy(random, damaged):
    header = {"descr": "<f4", "fortran_order": random.random() < 0.3, "shape": [random.choice([0, 2, 2]), 3]}
    if damaged and random.random() < 0.2:
        header["descr"] = random.choice(DESCRIPTIONS)
    elif damaged:
        mutations.damage_tree(random, header)
    if isinstance(header.get("shape"), list):
        header["shape"] = tuple(header["shape"])
    text, version = ascii(header).encode(), random.choice([1, 2, 3])
    length = len(text).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + length + text + bytes(range(24))


def npy(random, folder):
    raw = random.random() < 0.5
    data = _npy(random, not raw)
    return _loading(folder / "a.npy", mutations.damage_bytes(random, data) if raw else data)


def npz(random, folder):
    raw = random.random() < 0.6
    methods = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in ("a", random.choice(mutations.TEXTS)):
            member = zipfile.ZipInfo(f"{name}.npy")
            (member.compress_type,) = random.choices(methods, [8, 8, 1, 1])
            with archive.open(member, "w", force_zip64=random.random() < 0.5) as stream:
                stream.write(_npy(random, not raw and random.random() < 0.3))
        if not raw:  # which changes only the directory
            field = random.choice(
                ["file_size", "compress_size", "header_offset", "flag_bits", "compress_type"]
            )
            setattr(
                member,
                field,
                abs(mutations.integer(random)) % (2**64 if field[-4:] in "size fset" else 2**16),
            )
    data = file.getvalue()
    return _loading(folder / "a.npz", mutations.damage_bytes(random, data) if raw else data)


def _safetensors(header, data):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def safetensors(random, folder):
    header = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
        "b": {"dtype": "BOOL", "shape": [], "data_offsets": [24, 25]},
        "c": {"dtype": "BF16", "shape": [0, 2], "data_offsets": [25, 25]},
    }
    if not (raw := random.random() < 0.4):
        mutations.damage_tree(random, header)
    data = _safetensors(header, bytes(range(25)))
    return _loading(folder / "a.safetensors", mutations.damage_bytes(random, data) if raw else data)


def _walked(value):
    if isinstance(value, dict | list | tuple):
        return list(map(_walked, value.values() if isinstance(value, dict) else value))
    return np.asarray(value) if isinstance(value, tr.Tensor) else repr(value)


def _pytorch_tree():
    call, tensor, storage = pytorch_files.call, pytorch_files.tensor, pytorch_files.storage
    hooks, kind = call("collections.OrderedDict"), {"name": "torch.Tensor"}
    unsigned = [storage("1", "storage.Untyped", 8), 1, {"tuple": [3]}, {"tuple": [1]}, False, hooks]
    unsigned += [{"name": "torch.uint16"}, pytorch_files.named(neg=False)]
    rebuild = {"name": "torch._utils._rebuild_tensor_v3"}
    return [
        copy.deepcopy(pytorch_files.CHECKPOINT),
        call("torch._utils._rebuild_parameter", tensor([2, 3, 2], [0, 1, 1], 3), True, hooks),
        call("torch._tensor._rebuild_from_type_v2", rebuild, kind, {"tuple": unsigned}, None),
        tensor([2], [3], 1, storage("0", "Float", 24, {"tuple": ["view", 4, 8]})),
        call("collections.OrderedDict", [[{"tuple": [1, "a"]}, call("torch.Size", {"tuple": [2]})]]),
        call("__builtin__.set", [1, call("_codecs.encode", "é", "latin1")]),
        {"raw": b"]q\xf0h\xf0\x86"},
    ]


def pytorch(random, folder):
    """Damage is to the whole file, to the pickle within its checksum, or to what the pickle says."""
    tree, place = _pytorch_tree(), random.choice(["file", "pickle", "pickle", "tree", "tree", "tree"])
    if place == "tree":
        mutations.damage_tree(random, tree)
    elif place == "pickle":
        tree = {"raw": mutations.damage_bytes(random, pytorch_files.instructions(tree))}
    storages = {"0": pytorch_files.FLOATS, "1": np.arange(8, dtype=np.uint8)}
    if random.random() < 0.5:
        data = pytorch_files.stream(tree, storages)
    else:
        method, order = (
            random.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]),
            random.choice([b"little", b"big"]),
        )
        data = pytorch_files.archive(tree, storages, method, byteorder=order)
    (path := folder / "a.pt").write_bytes(mutations.damage_bytes(random, data) if place == "file" else data)
    return lambda: _walked(tr.load(path))


def index(random, folder):
    if not (folder / "1.safetensors").exists():
        tr.save(folder / "1.safetensors", {"a": np.ones(2), "c": np.ones(1)})
        (folder / "x").write_bytes(pytorch_files.archive(pytorch_files.CHECKPOINT))
    tree = {
        "metadata": {"total_size": 24},
        "weight_map": {"a": "1.safetensors", "epoch": "x", "c": "1.safetensors"},
    }
    if not (raw := random.random() < 0.4):
        mutations.damage_tree(random, tree)
    data = json.dumps(tree).encode()
    return _loading(folder / "a.index.json", mutations.damage_bytes(random, data) if raw else data)


def params(random, folder):
    """A dense, a row-sparse, a CSR and an old array, as fields: each a code of `struct`, and a number."""

    def shape(*sizes):
        return [("i", len(sizes)), *[("q", size) for size in sizes]]

    def fields(code, *numbers):
        return [(code, number) for number in numbers]

    context = fields("i", _files.CPU, 0, 4)  # and int32
    arrays = [
        [("I", _files.V3), ("i", _files.DENSE), *shape(2, 1), *context, *fields("i", 1, 2)],
        [("I", _files.V2), ("i", _files.ROW_SPARSE), *shape(1, 2), *shape(3, 2), *context,
         ("i", 6), *shape(1), *fields("i", 1, 2), ("q", 2)],
        [("I", _files.V2), ("i", _files.CSR), *shape(2), *shape(2, 3), *context,
         ("i", 6), *shape(3), ("i", 6), *shape(2), *fields("i", 1, 2), *fields("q", 0, 1, 2, 2, 0)],
        [*fields("I", 2, 1, 2), *context, *fields("i", 1, 2)],
    ]  # fmt: skip
    first, second = random.sample(arrays, 2)
    names = [("Q", 2), ("Q", 1), ("B", ord("a")), ("Q", 1), ("B", ord("b"))]
    parts = [
        struct.pack(f"<{code}", x) for code, x in (*fields("Q", _files.MAGIC, 0, 2), *first, *second, *names)
    ]
    if not (raw := random.random() < 0.4):
        size = len(parts[at := random.randrange(len(parts))])
        parts[at] = (mutations.integer(random) % 256**size).to_bytes(size, "little")
    data = b"".join(parts)
    return _loading(folder / "a.params", mutations.damage_bytes(random, data) if raw else data, mx.nd.load)


def _image(kind):
    from PIL import Image

    Image.new("RGB", (3, 2), "red").save(file := io.BytesIO(), kind)
    return file.getvalue()


def recordio(random, folder):
    index, records = folder / "a.idx", folder / "a.rec"
    contents = [_image(random.choice(["PNG", "JPEG"])), struct.pack("<3I", 1, 0xCED7230A, 2)]
    packed = [mx.recordio.pack((0, label, 1, 2), x) for label, x in zip([[1, 2], 3.0], contents, strict=True)]
    if (part := random.choice([index, records, records, None])) is None:
        packed[0] = mutations.damage_bytes(random, packed[0])
    with mx.recordio.MXIndexedRecordIO(index, records, "w") as writer:
        for key, record in enumerate(packed):
            writer.write_idx(key, record)
    if part is index and random.random() < 0.5:
        index.write_text(
            f"{mutations.integer(random)}\t{mutations.integer(random) * random.choice([1, 4])}\n"
        )
    elif part:
        part.write_bytes(mutations.damage_bytes(random, part.read_bytes()))

    def read():
        with mx.recordio.MXIndexedRecordIO(index, records, "r") as reader:
            found = [mx.recordio.unpack(x) for x in iter(reader.read, None)]
            return found, [mx.recordio.unpack_img(reader.read_idx(key)) for key in reader.keys[:1]]

    return read


def _training():
    model = tr.nn.Linear(2, 1)
    optimizer = tr.optim.Adam(model.parameters())
    data = tr.data.DataLoader(np.zeros((4, 2), np.float32), batch_size=2)
    scheduler = tr.optim.lr_scheduler.StepLR(optimizer, 2)
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler, "data": data}


def checkpoint(random, folder):
    if not (whole := folder / "whole.checkpoint").exists():
        tr.random.seed(0)
        parts = _training()
        parts["model"](tr.ones((1, 2))).sum().backward()
        parts["optimizer"].step()
        save_checkpoint(whole, **parts, note={"best": (0.5, None), 3: ["text"]})
    data = whole.read_bytes()
    if random.random() < 0.25:
        data = mutations.damage_bytes(random, data)
    else:
        end = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(data[8:end])
        state = json.loads(header["__metadata__"]["treadle.state"])
        if random.random() < 0.8:
            mutations.damage_tree(random, state)
            header["__metadata__"]["treadle.state"] = json.dumps(state)
        else:
            mutations.damage_tree(random, header)
        data = _safetensors(header, data[end:])
    (path := folder / "a.checkpoint").write_bytes(data)
    parts = _training()
    return lambda: load_checkpoint(path, **parts)
