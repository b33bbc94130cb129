"""Continue a text with a decoder, by always taking the likeliest token.

The folder holds model.onnx and tokenizer.json, as `optimum-cli export onnx --model NAME FOLDER` writes them.
It needs `pip install "tokenizers>=1"`.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from tokenizers import Tokenizer

import treadle as tr


def greedy(runner, names, ids):
    """The tokens that follow `ids`, without end. The runner keeps the past, so only new tokens are fed."""
    seen = 0
    while True:
        feeds = {
            "input_ids": np.int64([ids]),
            "attention_mask": np.ones((1, seen + len(ids)), np.int64),
            "position_ids": np.arange(seen, seen + len(ids), dtype=np.int64)[None],
        }
        logits = runner.run({name: x for name, x in feeds.items() if name in names})["logits"]
        seen, ids = seen + len(ids), [int(logits[0, -1].argmax())]
        yield ids[0]


def end_tokens(folder):
    path = folder / "generation_config.json"
    return np.ravel(json.loads(path.read_text()).get("eos_token_id", []) if path.exists() else []).tolist()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompt", nargs="?", default="Once upon a time")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    options = parser.parse_args(arguments)
    model, vocabulary = options.folder / "model.onnx", options.folder / "tokenizer.json"
    if not (model.exists() and vocabulary.exists()):
        parser.error(f"{options.folder} must hold {model.name} and {vocabulary.name}")

    tokenizer, ends = Tokenizer.from_file(str(vocabulary)).compile(), end_tokens(options.folder)
    if not (prompt := tokenizer.encode(options.prompt).ids):
        parser.error("the prompt has no tokens")
    names = [x.name for x in onnx.load(model, load_external_data=False).graph.input]
    runner = tr.Runner(model, state="auto")

    # It holds a character back until all its bytes are there.
    stream = tokenizer.decode_stream(skip_special_tokens=True)
    print(stream.step(list(prompt)) or "", end="", flush=True)
    tokens, times = [], []
    for _, token in zip(range(options.tokens), greedy(runner, names, prompt), strict=False):
        if token in ends:
            break
        tokens.append(token)
        times.append(time.perf_counter())
        print(stream.step(token) or "", end="", flush=True)
    print()
    if len(times) > 2:
        rate = (len(times) - 2) / (times[-1] - times[1])
        print(f"{rate:.1f} tokens a second, after the first two, which plan the model", file=sys.stderr)
    return tokens


if __name__ == "__main__":
    main()
