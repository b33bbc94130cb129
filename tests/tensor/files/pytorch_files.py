"""PyTorch's files, written without it, so that any part can be wrong.

A value is a tree of lists and scalars, in which a dict stands for what else a pickle can say.
"""

import io
import pickle
import zipfile

import numpy as np

FLOATS = np.arange(24, dtype="<f4")
MAGIC = 0x1950A86A20F9469CFC6C


def call(name, *arguments):
    return {"call": {"name": name}, "with": {"tuple": list(arguments)}}


def storage(key="0", kind="Float", count=FLOATS.size, *part):
    return {
        "persistent": {"tuple": ["storage", {"name": f"torch.{kind}Storage"}, key, "cuda:0", count, *part]}
    }


def tensor(shape, strides, offset=0, within=None):
    layout = offset, {"tuple": list(shape)}, {"tuple": list(strides)}
    return call(
        "torch._utils._rebuild_tensor_v2",
        within or storage(),
        *layout,
        False,
        call("collections.OrderedDict"),
    )


def named(**items):
    return {"dict": [list(pair) for pair in items.items()]}


def instructions(tree):
    match tree:
        case {"raw": bytes(raw)}:
            return raw
        case {"name": str(name)}:
            return b"c" + "\n".join(name.rpartition(".")[::2]).encode(errors="replace") + b"\n"
        case {"call": function, "with": arguments}:
            return instructions(function) + instructions(arguments) + b"R"
        case {"persistent": description}:
            return instructions(description) + b"Q"
        case {"tuple": list(items)}:
            return b"(" + b"".join(map(instructions, items)) + b"t"
        case {"dict": list(pairs)}:
            items = [x for pair in pairs for x in (pair if isinstance(pair, list) else [pair])]
            return b"}(" + b"".join(map(instructions, items)) + b"u"
        case list(items):
            return b"](" + b"".join(map(instructions, items)) + b"e"
    return pickle.dumps(tree, 2)[2:-1]


def pickled(tree):
    return b"\x80\x02" + instructions(tree) + b"."


def archive(tree, storages=None, method=zipfile.ZIP_STORED, **records):
    members = {f"data/{key}": x.tobytes() for key, x in (storages or {"0": FLOATS}).items()}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as written:
        for name, data in {"data.pkl": pickled(tree), **members, "version": b"3\n", **records}.items():
            written.writestr(zipfile.ZipInfo(f"model/{name}"), data, method)
    return file.getvalue()


def stream(tree, storages=None):
    storages = storages or {"0": FLOATS}
    pickles = map(pickled, [MAGIC, 1001, named(little_endian=True), tree, list(storages)])
    return b"".join([*pickles, *(x.size.to_bytes(8, "little") + x.tobytes() for x in storages.values())])


CHECKPOINT = named(
    model=named(weight=tensor((4, 6), (6, 1)), tied=tensor((4, 6), (6, 1)), column=tensor((4,), (6,), 5)),
    moments=[tensor((3, 2), (1, 12), 1)],
    epoch=3,
)
