"""An ordinary MXNet script: LeNet through `Module.fit`, on digits that it draws itself.

Run it with MXNet, or as `python -m treadle.compat examples/mxnet_module.py`.
"""

import argparse
import logging
import time

import mxnet as mx
import numpy as np

# The seven bars of a display, as rows and columns, and those that each digit lights.
BARS = {
    "a": np.s_[0:2, 0:10], "b": np.s_[0:9, 8:10], "c": np.s_[9:18, 8:10], "d": np.s_[16:18, 0:10],
    "e": np.s_[9:18, 0:2], "f": np.s_[0:9, 0:2], "g": np.s_[8:10, 0:10],
}  # fmt: skip
DIGITS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]


def digits(count, random):
    """Each is somewhere in a noisy image of 28 by 28."""
    glyphs = np.zeros((10, 18, 10), np.float32)
    for glyph, bars in zip(glyphs, DIGITS):  # noqa: B905 (MXNet's Python may be an old one)
        for bar in bars:
            glyph[BARS[bar]] = 1
    labels = random.randint(10, size=count)
    images = random.normal(0, 0.7, (count, 1, 28, 28)).astype(np.float32)
    for number, label in enumerate(labels):
        top, left = random.randint(11), random.randint(19)
        images[number, 0, top : top + 18, left : left + 10] += glyphs[label]
    return images, labels.astype(np.float32)


def lenet():
    net = mx.sym.Variable("data")
    for number, filters in enumerate([20, 50]):
        net = mx.sym.Convolution(net, kernel=(5, 5), num_filter=filters, name=f"conv{number}")
        net = mx.sym.BatchNorm(net, fix_gamma=False, name=f"norm{number}")
        net = mx.sym.Activation(net, act_type="relu")
        net = mx.sym.Pooling(net, pool_type="max", kernel=(2, 2), stride=(2, 2))
    net = mx.sym.FullyConnected(mx.sym.Flatten(net), num_hidden=500, name="hidden")
    net = mx.sym.FullyConnected(mx.sym.Activation(net, act_type="relu"), num_hidden=10, name="scores")
    return mx.sym.SoftmaxOutput(net, name="softmax")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--images", type=int, default=12800)
    parser.add_argument("--batch-size", type=int, default=64)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    np.random.seed(0)
    mx.random.seed(0)

    random = np.random.RandomState(0)
    train = mx.io.NDArrayIter(*digits(options.images, random), options.batch_size, shuffle=True)
    test = mx.io.NDArrayIter(*digits(options.images // 5, random), options.batch_size)
    schedule = mx.lr_scheduler.FactorScheduler(options.images // options.batch_size, 0.5)

    start = time.perf_counter()
    module = mx.mod.Module(lenet(), context=mx.cpu())
    module.fit(
        train,
        optimizer="sgd",
        optimizer_params={"learning_rate": 0.05, "momentum": 0.9, "wd": 1e-4, "lr_scheduler": schedule},
        initializer=mx.init.Xavier(),
        batch_end_callback=mx.callback.Speedometer(options.batch_size, 100),
        num_epoch=options.epochs,
    )
    [(_, accuracy)] = module.score(test, "acc")
    print(f"test accuracy {accuracy:.3f} after {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
