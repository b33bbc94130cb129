import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr
from tests.compat.mxnet.data_programs import picture, write_records
from treadle.compat import mxnet as mx
from treadle.compat.mxnet import nd
from treadle.compat.mxnet.io.contrib import DataLoaderIter


def labels_of(iterator):
    found = [x for batch in iterator for x in batch.label[0].asnumpy()[: iterator.batch_size - batch.pad]]
    iterator.reset()
    return found


def test_shuffled_parts_cover_the_records_once_in_each_pass(tmp_path):
    path = write_records(mx, tmp_path, np.arange(9.0))[1]
    options = {
        "data_shape": (3, 2, 2),
        "batch_size": 2,
        "shuffle": True,
        "round_batch": False,
        "num_parts": 2,
    }
    parts = [mx.io.ImageRecordIter(path_imgrec=path, part_index=n, **options) for n in range(2)]
    first, second = ([x for part in parts for x in labels_of(part)] for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == list(range(9))


def test_augmentation_differs_between_images_and_follows_its_seed(tmp_path):
    with mx.recordio.MXRecordIO(path := tmp_path / "same.rec", "w") as file:
        file.write(mx.recordio.pack_img((0, 0, 0, 0), picture(), img_fmt=".png"))
    for options in (
        {"rand_crop": True, "rand_mirror": True},
        {"random_resized_crop": True, "min_random_area": 0.2},
        {"max_rotate_angle": 30, "max_shear_ratio": 0.1, "max_aspect_ratio": 0.2},
        {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4},
        {"random_h": 36, "random_s": 50, "random_l": 50},
        {"pca_noise": 0.5, "max_random_contrast": 0.1},
    ):
        common = {"path_imgrec": path, "data_shape": (3, 4, 4), "batch_size": 3, "seed_aug": 1}
        first, again = (mx.io.ImageRecordIter(**common, **options).next().data[0].asnumpy() for _ in range(2))
        assert_array_equal(first, again)
        assert np.isfinite(first).all() and len(np.unique(first, axis=0)) == 3, options


def test_records_that_hold_the_marker_are_found_without_an_index(tmp_path):
    records = [b"", b"\x0a\x23\xd7\xce" * 3, b"last"]
    with mx.recordio.MXRecordIO(path := tmp_path / "split.rec", "w") as file:
        for record in records:
            file.write(record)
    reader = mx.recordio.MXRecordIO(path, "r")
    assert [reader._read_at(offset) for offset in list(reader._offsets())] == records


def test_damaged_data_is_named(tmp_path):
    path = write_records(mx, tmp_path)[1]
    options = {"path_imgrec": path, "data_shape": (3, 2, 2), "batch_size": 1}
    with pytest.raises(tr.TreadleError, match="label_width is 2"):
        mx.io.ImageRecordIter(label_width=2, **options)
    (tmp_path / "images.rec").write_bytes((tmp_path / "images.rec").read_bytes()[:-9])
    with pytest.raises(tr.FormatError, match="cut off"):
        mx.io.ImageRecordIter(**options)
    (table := tmp_path / "rows.csv").write_text("1,2\n3,x\n")
    with pytest.raises(tr.FormatError, match=r"rows\.csv.*2 numbers"):
        list(mx.io.CSVIter(data_csv=table, data_shape=(2,), batch_size=1))
    with pytest.raises(mx.MXNetError, match="lacks option 'data_shape'"):
        mx.io.CSVIter(data_csv=table, batch_size=1)


def test_an_error_in_a_prefetching_thread_reaches_the_reader():
    class Failing(mx.io.NDArrayIter):
        def next(self):
            raise KeyError("lost")

    with pytest.raises(KeyError, match="lost"):
        next(mx.io.PrefetchingIter(Failing(np.ones(2))))


def test_batches_are_cut_along_the_layouts_batch_axis():
    rows = np.arange(6).reshape(2, 3)
    iterator = mx.io.NDArrayIter(rows, batch_size=2, layout="TN")
    assert [x.data[0].asnumpy().tolist() for x in iterator] == [[[0, 1], [3, 4]], [[2, 0], [5, 3]]]


def test_a_gluon_loader_gives_whole_batches_to_a_module():
    loader = mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(np.ones((3, 2)), np.arange(1, 4)), 2)
    batches = [(x.data[0].shape, x.label[0].asnumpy().tolist(), x.pad) for x in DataLoaderIter(loader)]
    assert batches == [((2, 2), [1, 2], 0), ((2, 2), [3, 0], 1)]


def test_cifars_rows_become_images(tmp_path):
    planes = picture(32, 32).transpose(2, 0, 1)
    (tmp_path / "test.bin").write_bytes(bytes([7, 42]) + planes.tobytes())
    image, label = mx.gluon.data.vision.CIFAR100(tmp_path, fine_label=True, train=False)[0]
    assert label == 42
    assert_array_equal(image.asnumpy(), picture(32, 32))
    with pytest.raises(FileNotFoundError, match="test_batch"):
        mx.gluon.data.vision.CIFAR10(tmp_path, train=False)


def test_composed_transforms_draw_anew_for_each_image_of_any_size():
    mx.random.seed(0)
    kinds = mx.gluon.data.vision.transforms
    flip = kinds.Compose([kinds.RandomFlipLeftRight(), kinds.Cast(), lambda x: x + 1])
    images = [picture(2, width) for width in range(2, 14)]
    results = [flip(nd.array(x, dtype="uint8")).asnumpy() - 1 for x in images]
    turned = [(got != x).any() for got, x in zip(results, images, strict=True)]
    assert 0 < sum(turned) < len(images)
    for got, x, was in zip(results, images, turned, strict=True):
        assert_array_equal(got, x[:, ::-1] if was else x)


def test_colour_jitter_keeps_a_grey_image_grey_and_no_saturation_makes_one():
    grey = nd.image.random_saturation(image := nd.array(picture()), 0, 0)
    assert_allclose(grey[..., 2].asnumpy(), image.asnumpy() @ [0.299, 0.587, 0.114], rtol=1e-5)
    jittered = nd.image.random_color_jitter(grey, 0.3, 0.3, 0.3, 0.3).asnumpy()
    assert np.ptp(jittered, axis=2).max() < 0.01 and np.abs(jittered - grey.asnumpy()).max() > 0.1
