"""Seeded programs of views and writes, which NumPy and Treadle can both run."""

import math
import operator

import numpy as np


def program(seed, shapes, length=14):
    """Statements over a list of arrays. Each takes the namespace and the list, and may change the list."""
    random = np.random.default_rng(seed)
    arrays, statements = [np.zeros(shape) for shape in shapes], []
    while len(statements) < length:
        kind = random.choice([_view, _write, _drop], p=[0.48, 0.42, 0.1])
        if statement := kind(random, arrays, int(random.integers(len(arrays)))):
            statement(np, arrays)
            statements.append(statement)
    return statements


def run(statements, xp, arrays):
    for statement in statements:
        statement(xp, arrays)
    return arrays


def _key(random, shape):
    entries = []
    for size in shape[: random.integers(len(shape) + 1)]:
        start, stop = sorted(map(int, random.choice(size + 1, 2, replace=False)))
        step = int(random.integers(1, 3))
        choices = [start, slice(None), slice(start, stop, step), slice(stop - 1, None, -step)]
        entries += [None] * (random.random() < 0.1) + [choices[random.integers(4)]]
    return (*entries, ...)


def _view(random, arrays, number):
    x = arrays[number]
    key, order = _key(random, x.shape), tuple(map(int, random.permutation(x.ndim)))
    rows = int(random.choice([n for n in range(1, min(x.size, 12) + 1) if x.size % n == 0]))
    makers = [
        lambda xp, x: x[key],
        lambda xp, x: x[key],
        lambda xp, x: xp.permute_dims(x, order),
        lambda xp, x: x.reshape(rows, -1),
        lambda xp, x: x.ravel(),
        lambda xp, x: xp.expand_dims(xp.squeeze(x), 0),
        lambda xp, x: xp.flip(x[None], -1),
        lambda xp, x: xp.unstack(x[..., None], axis=0)[-1],
        lambda xp, x: x.flatten(),
        lambda xp, x: x.copy(),
    ]
    make = makers[random.integers(len(makers))]
    if np.ndim(make(np, x)):
        return lambda xp, arrays: arrays.append(make(xp, arrays[number]))
    return None


def _write(random, arrays, number):
    x, other = arrays[number], int(random.integers(len(arrays)))
    key, value = _key(random, x.shape), float(random.integers(1, 9))
    shape = x[key].shape
    rows = random.integers(len(x), size=1).tolist()

    def source(arrays):  # it may overlap the target
        flat = arrays[other].reshape(-1)
        return flat[: math.prod(shape)].reshape(shape) if flat.size >= math.prod(shape) else flat[-1]

    def assign(xp, arrays):
        arrays[number][key] = source(arrays) if xp is not np else source(arrays).copy()

    def subtract(xp, arrays):
        arrays[number][key] -= source(arrays)

    def scale(xp, arrays):
        operator.imul(arrays[number], -0.5)

    def pick(xp, arrays):
        arrays[number][rows] += value

    def each_row(xp, arrays):
        for row in arrays[number][:3, None]:
            row += value

    def fill(xp, arrays):
        arrays[number][key].fill(value)

    statements = [assign, subtract, scale, pick, each_row, fill]
    return statements[random.integers(len(statements))]


def _drop(random, arrays, number):
    return (lambda xp, arrays: arrays.pop(number)) if len(arrays) > 1 else None
