"""Iterators and images, as programs that run on MXNet and on Treadle alike.

`python -m tests.compat.mxnet.gluon_programs` records them with the others, where cv2 is installed.
"""

import random
import struct
import tempfile
from functools import partial
from pathlib import Path

import numpy as np


def picture(height=9, width=12, seed=0):
    return np.random.RandomState(seed).randint(0, 256, (height, width, 3)).astype(np.uint8)


def passes(iterator, count=3, pixels=True):
    found = [repr([(name, tuple(shape)) for name, shape in iterator.provide_data + iterator.provide_label])]
    for _ in range(count):
        for batch in iterator:
            found += [
                *[x.asnumpy() for x in [*batch.data[: len(batch.data) * pixels], *batch.label]],
                batch.pad,
            ]
        iterator.reset()
    return found


def write_records(mx, folder, labels=(0.0, 1.0, 2.0, 3.0, 4.0)):
    paths = str(folder / "images.idx"), str(folder / "images.rec")
    file = mx.recordio.MXIndexedRecordIO(*paths, "w")
    for n, label in enumerate(labels):
        file.write_idx(n, mx.recordio.pack_img((0, label, n, 0), picture(9 + n, 12 - n, n), 3, ".png"))
    file.close()
    return paths


def arrays(mx, folder):
    rows, found = np.arange(14).reshape(7, 2), []
    for handle in ("pad", "discard", "roll_over"):
        np.random.seed(0)
        found += passes(mx.io.NDArrayIter({"b": rows, "a": -rows}, rows[:, 0], 3, True, handle))
    plain = [mx.io.NDArrayIter(rows * n, rows[:, 0], 3) for n in (1, 2, 3)]
    joined = mx.io.PrefetchingIter(plain[:2], [{"data": "left"}, {"data": "right"}])
    return found + passes(joined) + passes(mx.io.ResizeIter(plain[2], 4, reset_internal=False))


def tables(mx, folder):
    data, labels = str(folder / "data.csv"), str(folder / "labels.csv")
    np.savetxt(data, np.arange(28).reshape(7, 4) * 1.5, delimiter=",")
    np.savetxt(labels, np.arange(7), "%d")
    found = passes(mx.io.CSVIter(data_csv=data, data_shape=(2, 2), label_csv=labels, batch_size=3))
    found += passes(mx.io.CSVIter(data_csv=labels, data_shape="(1,)", batch_size=7, dtype="int32"), 1)[:2]
    (folder / "images").write_bytes(struct.pack(">4I", 0x803, 9, 12, 3) + picture().tobytes())
    (folder / "labels").write_bytes(struct.pack(">2I", 0x801, 9) + bytes(range(9)))
    files = {
        "image": str(folder / "images"),
        "label": str(folder / "labels"),
        "shuffle": False,
        "silent": True,
    }
    found += passes(mx.io.MNISTIter(batch_size=4, input_shape=(36,), flat=True, **files), 2)
    return found + passes(mx.io.MNISTIter(batch_size=2, num_parts=2, part_index=1, **files), 1)


def records(mx, folder):
    index, path = write_records(mx, folder)
    iterator = partial(
        mx.io.ImageRecordIter, path_imgrec=path, batch_size=2, preprocess_threads=1, verbose=False
    )
    found = passes(iterator(data_shape=(3, 4, 5), mean_r=100, mean_b=3, std_g=2, scale=0.5, mirror=True))
    found += passes(
        iterator(data_shape=(3, 15, 13), pad=3, fill_value=7, dtype="uint8", path_imgidx=index), 1
    )
    found += passes(iterator(data_shape=(3, 4, 4), resize=5, inter_method=0, dtype="int8", mean_g=120.6), 1)
    for _ in range(2):  # the first writes the mean, and the second reads it
        found += passes(iterator(data_shape=(3, 4, 4), mean_img=str(folder / "mean.bin")), 1)
    return found


def resampled_records(mx, folder):
    """In steps of 1/256, within which OpenCV's fixed-point arithmetic agrees with floats."""
    path, found = write_records(mx, folder)[1], []
    for options in (
        {"data_shape": (3, 11, 13)},
        {"data_shape": (3, 4, 4), "min_crop_size": 7, "max_crop_size": 7, "inter_method": 9},
        {"data_shape": (3, 8, 8), "rotate": 90},
        {"data_shape": (3, 8, 8), "min_random_scale": 2, "max_random_scale": 2},
        {"data_shape": (1, 6, 6)},
    ):
        batch = mx.io.ImageRecordIter(path_imgrec=path, batch_size=5, preprocess_threads=1, **options).next()
        found.append(batch.data[0] / 256)
    return found


def resizing(mx, folder):
    image, kinds = mx.nd.array(picture()), mx.image
    found = [kinds.imresize(image, *size, n) / 256 for n in range(5) for size in ((5, 4), (17, 11), (7, 13))]
    found += [kinds.copyMakeBorder(image[:3, :3], 2, 0, 1, 2, type=n, values=(1, 2)) for n in range(5)]
    planes = image.transpose((2, 0, 1)) / 256
    return found + [
        kinds.imrotate(planes, 30, *zoom) for zoom in ((False, False), (True, False), (False, True))
    ]


def augmenters(mx, folder):
    """The choices follow the seeds of Python and NumPy."""
    random.seed(0)
    np.random.seed(0)
    colours = dict.fromkeys(["brightness", "contrast", "saturation", "hue", "pca_noise", "rand_gray"], 0.4)
    steps = mx.image.CreateAugmenter((3, 5, 4), 10, True, True, True, True, True, inter_method=10, **colours)
    found = [mx.image.SequentialAug(steps)(mx.nd.array(picture(seed=n))) for n in range(6)]
    return [*found, mx.image.random_crop(mx.nd.array(picture()), (20, 5))[1], steps[0].dumps()]


def further_transforms(mx, folder):
    kinds, operators, image = mx.gluon.data.vision.transforms, mx.nd.image, mx.nd.array(picture())
    random.seed(0)
    found = [kinds.RandomResizedCrop(4)(image), kinds.CropResize(1, 2, 5, 4, (3, 6), 1)(image.expand_dims(0))]
    found += [getattr(operators, f"random_{x}")(image, 0.7, 0.7) for x in ("brightness", "contrast", "hue")]
    found += [operators.adjust_lighting(image, (0.5, -1, 2)), operators.flip_top_bottom(image[:8])]
    return [x / 256 for x in found] + [operators.random_brightness(image.astype("uint8"), 1.5, 1.5)]


def image_iterators(mx, folder):
    (index, path), found = write_records(mx, folder), []
    for handle in ("pad", "discard", "roll_over"):
        found += passes(mx.image.ImageIter(3, (3, 4, 4), path_imgrec=path, last_batch_handle=handle))
    (folder / "images.lst").write_text("".join(f"{n}\t{n}\t{-n}\tx.png\n" for n in range(5)))
    random.seed(0)
    listed = {"path_imglist": str(folder / "images.lst"), "shuffle": True, "rand_crop": True}
    return found + passes(mx.image.ImageIter(2, (3, 4, 4), 2, path, path_imgidx=index, **listed))


def detection(mx, folder):
    boxes = [1, 0.1, 0.2, 0.7, 0.9, 0, 0.4, 0.1, 0.9, 0.5]
    path = write_records(mx, folder, [[2, 5, *boxes[: 5 + 5 * (n % 2)]] for n in range(5)])[1]
    random.seed(0)
    options = {"rand_crop": 0.8, "rand_pad": 0.8, "rand_mirror": True, "inter_method": 0}
    return passes(mx.image.ImageDetIter(2, (3, 4, 4), path, min_object_covered=[0.1, 0.5], **options))


def in_folder(program, mx):
    with tempfile.TemporaryDirectory() as folder:
        return program(mx, Path(folder))


SCRIPTS = [arrays, tables, records, resampled_records, resizing, augmenters, further_transforms]
SCRIPTS += [image_iterators, detection]
PROGRAMS = {program.__name__: partial(in_folder, program) for program in SCRIPTS}
