"""What compare.py times. Each builder returns a call that does the work and returns its finished result."""

import functools
import importlib
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[[], Any]
THREADS = len(os.sched_getaffinity(0))


def peers(kind: str, name: str) -> list[str]:
    """The first peer is also the oracle. Peers several times behind the best are left out."""
    if kind == "infer":
        return ["onnxruntime"] if name.endswith("_trees.onnx") else ["onnxruntime", "openvino"]
    if kind in ("cuda", "examples"):
        return ["torch"]
    if kind == "train":
        return {"mlp": ["torch", "jax"], "cnn": ["torch"], "transformer": ["torch", "torch.compile"]}[name]
    return {"sort": ["numpy"], "small": ["torch"]}.get(name, ["numpy", "torch", "jax"])


def infer(system: str, path: str) -> Call:
    feeds = dict(np.load(Path(path).with_suffix(".npz")))
    if system == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(path, options)
        return lambda: session.run(None, feeds)[0]
    if system == "openvino":
        import openvino

        core = openvino.Core()
        model = core.read_model(path)
        model.reshape({name: list(value.shape) for name, value in feeds.items()})
        config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
        request = core.compile_model(model, "CPU", config).create_infer_request()
        return lambda: request.infer(feeds)[0]
    import treadle

    runner = treadle.Runner(path)
    return lambda: next(iter(runner.run(feeds).values()))


def network(nn: Any, name: str) -> Any:
    """One definition serves torch.nn and treadle.nn."""

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.out = nn.LayerNorm(128), nn.Linear(128, 128)
            self.qkv = nn.ModuleList(nn.Linear(128, 128) for _ in range(3))
            self.mlp = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128))

        def forward(self, x: Any) -> Any:
            h = self.norm(x)
            q, k, v = (part(h).reshape(16, 64, 4, 32).swapaxes(1, 2) for part in self.qkv)
            h = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(h.swapaxes(1, 2).reshape(16, 64, 128))
            return x + self.mlp(x)

    if name == "mlp":
        return nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    if name == "cnn":
        stages = [(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 32), (32, 64))]
        head = nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10)
        return nn.Sequential(*stages[0], *stages[1], *head)
    head = nn.LayerNorm(128), nn.Linear(128, 256), nn.Flatten(0, 1)
    return nn.Sequential(nn.Embedding(256, 128), *(Block() for _ in range(4)), *head)


def batches(name: str, put: Callable[[Any], Any]) -> Any:
    rng = np.random.default_rng(0)

    def batch() -> tuple[Any, Any]:
        if name == "transformer":
            return put(rng.integers(0, 256, (16, 64))), put(rng.integers(0, 256, 16 * 64))
        shape = (64, 784) if name == "mlp" else (64, 1, 28, 28)
        return put(rng.standard_normal(shape, np.float32)), put(rng.integers(0, 10, 64))

    return itertools.cycle([batch() for _ in range(64)])


def jax_mlp_step() -> Call:
    import jax
    import jax.numpy as jnp

    def loss(p: Any, x: Any, y: Any) -> Any:
        logits = jax.nn.relu(x @ p[0] + p[1]) @ p[2] + p[3]
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()

    def adam(state: Any, x: Any, y: Any) -> Any:
        p, m, v, t = state
        value, g = jax.value_and_grad(loss)(p, x, y)
        m = [0.9 * a + 0.1 * b for a, b in zip(m, g, strict=True)]
        v = [0.999 * a + 0.001 * b * b for a, b in zip(v, g, strict=True)]
        p = [
            a - 1e-4 / (1 - 0.9**t) * b / (jnp.sqrt(c / (1 - 0.999**t)) + 1e-8)
            for a, b, c in zip(p, m, v, strict=True)
        ]
        return (p, m, v, t + 1), value

    shapes, rng = [(784, 256), (256,), (256, 10), (10,)], np.random.default_rng(1)
    weights = [jnp.array(rng.standard_normal(s, np.float32) * 0.03) for s in shapes]
    state = weights, [jnp.zeros(s) for s in shapes], [jnp.zeros(s) for s in shapes], jnp.float32(1)
    update, data = jax.jit(adam, donate_argnums=0), batches("mlp", jnp.asarray)

    def step() -> float:
        nonlocal state
        state, value = update(state, *next(data))
        return float(value)

    return step


def seeded(xp: Any, model: Any) -> Any:
    rng, shapes = np.random.default_rng(1), sorted((k, tuple(x.shape)) for k, x in model.state_dict().items())
    spread = {key: np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.5 for key, shape in shapes}
    model.load_state_dict({k: xp.asarray(np.float32(rng.standard_normal(s) * spread[k])) for k, s in shapes})
    return model


def train(system: str, name: str, device: str = "cpu") -> Call:
    """Forward, backward and Adam. The first call takes ten steps on one batch, to check its losses."""
    if system == "jax":
        return jax_mlp_step()
    package = system.split(".")[0]
    xp, nn, optim = (importlib.import_module(package + part) for part in ("", ".nn", ".optim"))
    model = seeded(xp, network(nn, name).to(device))
    data = batches(name, functools.partial(xp.asarray, device=device))
    if package == "torch" and name == "cnn":
        model = model.to(memory_format=xp.channels_last)
    optimizer = optim.Adam(model.parameters(), lr=1e-4, **({"fused": True} if package == "torch" else {}))
    forward = xp.compile(model) if system == "torch.compile" else model

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(forward(x), y)
        loss.backward()
        optimizer.step()
        return loss

    run, counts = xp.jit(step) if package == "treadle" else step, iter([10])
    return lambda: [run(*batch).item() for batch in [next(data)] * next(counts, 1)]


def examples(system: str, name: str) -> Call:
    """The gradient of each example in a batch, by `vmap` of `grad`. Neither side compiles it beforehand."""
    xp, nn = (importlib.import_module(system + part) for part in ("", ".nn"))
    model, data = seeded(xp, network(nn, name)), batches(name, xp.asarray)
    transforms, call = (xp.func, xp.func.functional_call) if system == "torch" else (xp, nn.functional_call)
    weights = {key: x.detach() for key, x in model.named_parameters()}

    def loss(weights: Any, x: Any, y: Any) -> Any:
        return nn.functional.cross_entropy(call(model, weights, x[None]), y[None])

    def gradients() -> Any:
        found = transforms.vmap(transforms.grad(loss), (None, 0, 0))(weights, *next(data))
        if system == "treadle":
            xp.eval(found)
        return np.concatenate([x.numpy()[-1].ravel()[:1000] for x in found.values()])

    return gradients


def array(system: str, name: str) -> Call:
    """Plain array code on 2^24 float32 values. JAX gets jit; Treadle gets nothing."""
    xp = importlib.import_module("jax.numpy" if system == "jax" else system)
    rng, n = np.random.default_rng(0), 4096
    a, b, c = (xp.asarray(rng.standard_normal((n, n), np.float32), copy=True) for _ in range(3))
    p, q = (xp.asarray(rng.standard_normal((1024, 1024), np.float32), copy=True) for _ in range(2))
    few = xp.asarray(rng.standard_normal(16, np.float32))
    largest = xp.amax if system == "torch" else xp.max

    def softmax(x: Any) -> Any:
        e = xp.exp(x - largest(x, axis=-1, keepdims=True))
        return e / xp.sum(e, axis=-1, keepdims=True)

    def layernorm(x: Any) -> Any:
        d = x - xp.mean(x, axis=-1, keepdims=True)
        return d / xp.sqrt(xp.mean(d * d, axis=-1, keepdims=True) + 1e-5)

    def normal() -> Any:
        if system == "numpy":
            return rng.standard_normal(n * n, np.float32)
        return xp.randn(n * n) if system == "torch" else xp.random.normal(shape=(n * n,))

    def small(x: Any) -> Any:
        for _ in range(50):
            x = x * 0.5 + few
        return x

    program, *inputs = {
        "muladd": (lambda a, b, c: a * b + c, a, b, c),
        "gelu": (lambda x: 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x))), a),
        "softmax": (softmax, a),
        "layernorm": (layernorm, a),
        "distance": (lambda a, b: xp.sum((a - b) ** 2), a, b),
        "matmul": (lambda p, q: p @ q, p, q),
        "sort": (lambda x: xp.sort(x.reshape(-1)), a),
        "normal": (normal,),
        "small": (small, few),
    }[name]
    if system == "jax":
        import jax

        if name == "normal":
            program, inputs = (lambda key: jax.random.normal(key, (n * n,))), [jax.random.key(0)]
        program = jax.jit(program)
    return lambda: np.asarray(program(*inputs))


def cuda(system: str, name: str) -> Call:
    """A training case, or a model's file. A model's input starts on the host, and its output ends there."""
    feeds = dict(np.load(Path(name).with_suffix(".npz"))) if name.endswith(".onnx") else None
    if system == "torch":
        import torch

        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False  # float32, as everywhere else
    if feeds is None:
        return train(system, name, "cuda")
    if system == "treadle":
        import treadle

        runner = treadle.Runner(name, device="cuda")
        return lambda: next(iter(runner.run(feeds).values()))
    import make_models

    torch.manual_seed(0)
    model = getattr(make_models, Path(name).stem)()[0].eval().to("cuda")
    return torch.inference_mode()(
        lambda: model(**{key: torch.asarray(x, device="cuda") for key, x in feeds.items()})[0].cpu().numpy()
    )


BUILDERS = {"infer": infer, "train": train, "examples": examples, "array": array, "cuda": cuda}
