"""Data sets for the tests. They are here, by name, so that a spawned worker can import them."""

import random

import numpy as np

import treadle as tr
from treadle.data import Dataset, IterableDataset, get_worker_info


def draws():
    return [random.random(), np.random.standard_normal(), tr.random.uniform().item()]


class Calling(Dataset):
    """Example `i` is `function(i)`."""

    def __init__(self, function, size=10):
        self.function, self.size = function, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


def augmented(index):
    return np.array([index, *draws()])


class Stream(IterableDataset):
    def __iter__(self):
        return map(augmented, range(10))


class Divided(IterableDataset):
    """Worker 0 has the longest part."""

    def __iter__(self):
        info = get_worker_info()
        parts = [range(6), range(6, 7), range(7, 10)]
        return map(augmented, parts[info.id] if info and info.num_workers > 1 else range(10))


def epoch(loader):
    return [batch.tolist() for batch in loader]


def epochs(loader, count=2):
    for _ in range(loader.epoch, count):
        yield from (batch.tolist() for batch in loader)
