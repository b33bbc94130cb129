"""Work whose shapes change from call to call, as it does in real use. compare.py makes one call a round.

Call number n is the same work for every system, and its shapes are new: planning counts.
"""

import importlib
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from workloads import THREADS, Call, seeded

Run = Callable[[dict[str, Any]], list[Any]]
Decode = Callable[[dict[str, Any]], Any]
"""Gives the logits of new tokens."""


def peers(kind: str, name: str) -> list[str]:
    if kind in ("vary", "eager"):
        return ["torch"]
    return ["onnxruntime"] if kind == "generate" else ["onnxruntime", "openvino"]


def open_session(system: str, path: str) -> Any:
    runtime = importlib.import_module("treadle.compat.onnxruntime" if system == "treadle" else system)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return runtime.InferenceSession(path, options)


def open_model(system: str, path: str) -> Run:
    if system == "openvino":
        import openvino

        config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
        request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
        return lambda feeds: list(request.infer(feeds).values())
    session = open_session(system, path)
    return lambda feeds: session.run(None, feeds)


def lengths(shortest: int, longest: int, count: int) -> Iterator[list[int]]:
    """For each call, `count` lengths spread over the range. None repeats until the range is used up."""
    rng = np.random.default_rng(0)
    bands = [rng.permutation(band) for band in np.array_split(np.arange(shortest, longest + 1), count)]
    for call in itertools.count():
        yield [int(band[call % len(band)]) for band in bands]


def embed(system: str, path: str) -> Call:
    """Twelve batches of 1 to 8 padded sentences, of 8 to 128 tokens, through a BERT-like encoder."""
    run, rng, calls = open_model(system, path), np.random.default_rng(0), lengths(8, 128, 12)
    names = [x.name for x in open_session("onnxruntime", path).get_inputs()]

    def batch(size: int, length: int) -> Any:
        used = np.append(length, rng.integers(length // 2, length + 1, size - 1))
        mask = np.int64(np.arange(length) < used[:, None])
        ids = rng.integers(1000, 20000, mask.shape) * mask
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}
        return run({name: feeds[name] for name in names})[0][0].ravel()

    return lambda: np.concatenate([batch(*x) for x in zip((8, 1, 3, 1, 5, 2) * 2, next(calls), strict=True)])


def feeding_back(system: str, path: str) -> Callable[[], Decode]:
    """Starts conversations that feed each present back as the past, as onnxruntime's clients do."""
    session = open_session(system, path)
    outputs = [x.name for x in session.get_outputs()]
    inputs = {x.name: x.shape for x in session.get_inputs()}
    pasts = {name: shape for name, shape in inputs.items() if name.startswith("past_key_values")}
    if (config := Path(path).with_name("genai_config.json")).exists():  # its model leaves this size open
        head_size = json.loads(config.read_text())["model"]["decoder"]["head_size"]
        pasts = {name: [*shape[:3], head_size] for name, shape in pasts.items()}

    def start() -> Decode:
        past = {name: np.zeros((1, shape[1], 0, shape[3]), "f") for name, shape in pasts.items()}

        def decode(feeds: dict[str, Any]) -> Any:
            feeds = {name: value for name, value in feeds.items() if name in inputs}
            results = dict(zip(outputs, session.run(None, feeds | past), strict=True))
            past.update({name: results[name.replace("past_key_values", "present")] for name in pasts})
            return results["logits"]

        return decode

    return start


def tokens(rng: np.random.Generator, seen: int, count: int) -> dict[str, Any]:
    return {
        "input_ids": rng.integers(1000, 20000, (1, count)),
        "attention_mask": np.ones((1, seen + count), np.int64),
        "position_ids": np.arange(seen, seen + count)[None],
    }


def generate(system: str, path: str) -> Call:
    """A prompt of 16 to 200 tokens, and then 32 tokens one by one, through a decoder."""
    start, rng, calls = feeding_back(system, path), np.random.default_rng(0), lengths(16, 200, 1)

    def call() -> Any:
        decode, counts = start(), next(calls) + [1] * 32
        steps = zip(itertools.accumulate(counts, initial=0), counts, strict=False)
        return [decode(tokens(rng, *step))[0, -1, :3000].copy() for step in steps]

    return call


def sequence(system: str, path: str) -> Call:
    """Four sequences of 100 to 1,000 steps of 64 features, through a recurrent model."""
    run, rng, calls = open_model(system, path), np.random.default_rng(0), lengths(100, 1000, 4)
    return lambda: [run({"x": rng.standard_normal((n, 1, 64), np.float32)})[0][-1] for n in next(calls)]


def vary(system: str, name: str) -> Call:
    """Training on six batches of 16 to 96 tokens. NAME is transformer or lstm; -eager leaves out jit."""
    xp, nn, optim = (importlib.import_module(system + part) for part in ("", ".nn", ".optim"))

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed, self.head = nn.Embedding(256, 128), nn.Linear(128, 256)
            if name.startswith("lstm"):
                self.body = nn.LSTM(128, 128, 2, batch_first=True)
            else:
                layers = [nn.TransformerEncoderLayer(128, 4, 512, 0.0, batch_first=True) for _ in range(4)]
                self.body = nn.Sequential(*layers)

        def forward(self, x: Any) -> Any:
            h = self.body(self.embed(x))
            return self.head(h[0] if name.startswith("lstm") else h).reshape(-1, 256)

    model, rng, calls = seeded(xp, Model()), np.random.default_rng(0), lengths(16, 96, 6)
    optimizer = optim.Adam(model.parameters(), lr=1e-4, **({"fused": True} if system == "torch" else {}))

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y.reshape(-1))
        loss.backward()
        optimizer.step()
        return loss

    run = xp.jit(step) if system == "treadle" and not name.endswith("-eager") else step
    return lambda: [run(*map(xp.asarray, rng.integers(0, 256, (2, 16, n)))).item() for n in next(calls)]


def eager(system: str, name: str) -> Call:
    """Loops with no jit, and a value read on every turn. NAME is sample or policy."""
    xp, nn, optim = (importlib.import_module(system + part) for part in ("", ".nn", ".optim"))
    layers = [nn.TransformerEncoderLayer(128, 4, 512, 0.0, batch_first=True) for _ in range(4)]
    writer = seeded(xp, nn.Sequential(nn.Embedding(256, 128), *layers, nn.Linear(128, 256))).eval()
    actor = seeded(xp, nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 2), nn.LogSoftmax(1)))
    optimizer, rng = optim.Adam(actor.parameters(), lr=1e-4), np.random.default_rng(0)
    starts, episodes = itertools.count(8, 20), lengths(60, 200, 1)

    def sample() -> Any:
        """Twenty turns on a context that grows by a token each time, with no cache."""
        start, tokens = next(starts), rng.integers(0, 256, (1, 400))
        with xp.no_grad():
            return [np.asarray(writer(xp.asarray(tokens[:, :n]))[0, -1]) for n in range(start, start + 20)]

    def policy() -> Any:
        """One episode of a tiny policy, and one update from all of its turns."""
        chosen = []
        for _ in range(*next(episodes)):
            scores = actor(xp.asarray(rng.standard_normal((1, 4), np.float32)))
            chosen.append(scores[0, scores.argmax().item()])
        optimizer.zero_grad()
        loss = -(xp.stack(chosen) * xp.asarray(rng.random(len(chosen), np.float32))).sum()
        loss.backward()
        optimizer.step()
        return loss.item()

    return {"sample": sample, "policy": policy}[name]


BUILDERS = {"embed": embed, "generate": generate, "sequence": sequence, "vary": vary, "eager": eager}
