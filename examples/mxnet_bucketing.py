"""An ordinary MXNet script: a language model of two LSTM layers, with a graph for each length of sentence.

Run it with MXNet, or as `python -m treadle.compat examples/mxnet_bucketing.py`.
"""

import argparse
import logging
import random
import time

import mxnet as mx
import numpy as np

WORDS, PADDING, BUCKETS = 200, 0, [10, 20, 30, 40]
EMBEDDING = HIDDEN = 128


def sentences(count, source):
    """From the third on, each word is one of three that the word before the last one allows."""
    successors = np.random.RandomState(0).randint(1, WORDS, (WORDS, 3))
    made = []
    for length in source.randint(5, BUCKETS[-1] + 1, count):
        words = list(source.randint(1, WORDS, 2))
        for choice in source.randint(3, size=length - 2):
            words.append(successors[words[-2], choice])
        made.append(words)
    return made


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--sentences", type=int, default=6400)
    parser.add_argument("--batch-size", type=int, default=32)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for generator in (random, np.random, mx.random):
        generator.seed(0)

    source = np.random.RandomState(1)
    train, test = (
        mx.rnn.BucketSentenceIter(sentences(count, source), options.batch_size, BUCKETS, PADDING)
        for count in (options.sentences, options.sentences // 5)
    )
    stack = mx.rnn.SequentialRNNCell()
    for layer in range(2):
        stack.add(mx.rnn.LSTMCell(HIDDEN, prefix=f"lstm_l{layer}_"))

    def sym_gen(length):
        words = mx.sym.Embedding(mx.sym.Variable("data"), input_dim=WORDS, output_dim=EMBEDDING, name="embed")
        stack.reset()
        outputs, _ = stack.unroll(length, inputs=words, merge_outputs=True)
        scores = mx.sym.FullyConnected(
            mx.sym.Reshape(outputs, shape=(-1, HIDDEN)), num_hidden=WORDS, name="pred"
        )
        label = mx.sym.Reshape(mx.sym.Variable("softmax_label"), shape=(-1,))
        loss = mx.sym.SoftmaxOutput(scores, label, use_ignore=True, ignore_label=PADDING, name="softmax")
        return loss, ("data",), ("softmax_label",)

    start = time.perf_counter()
    module = mx.mod.BucketingModule(sym_gen, train.default_bucket_key, context=mx.cpu())
    module.fit(
        train,
        eval_metric=mx.metric.Perplexity(PADDING),
        optimizer="adam",
        optimizer_params={"learning_rate": 0.005},
        initializer=mx.init.Xavier(factor_type="in", magnitude=2.34),
        batch_end_callback=mx.callback.Speedometer(options.batch_size, 100),
        num_epoch=options.epochs,
    )
    [(_, perplexity)] = module.score(test, mx.metric.Perplexity(PADDING))
    print(f"test perplexity {perplexity:.2f} after {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
