"""The same data sets, through both loaders."""

import collections

import numpy as np
import pytest

import treadle as tr
from treadle import data as ours

torch = pytest.importorskip("torch")
theirs = torch.utils.data
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:This DataLoader will")

Point = collections.namedtuple("Point", ["x", "y"])
GRID = np.arange(33, dtype=np.float32).reshape(11, 3)
EXAMPLES = [
    {
        "array": GRID[i],
        "scalars": (i, i / 4, i > 3, np.float16(i), np.uint8(i)),
        "point": Point(GRID[i, :1].astype(np.float64), [i, -i]),
        "text": f"n{i}",
        "nested": collections.OrderedDict(raw=b"x", pair=["a", i]),
    }
    for i in range(11)
]


def plain(value):
    if isinstance(value, tr.Tensor | torch.Tensor):
        return "tensor", value.numpy().dtype, value.tolist()
    if isinstance(value, dict):
        return type(value), {key: plain(item) for key, item in value.items()}
    return (type(value), list(map(plain, value))) if isinstance(value, list | tuple) else value


def agree(program):
    assert plain(program(ours, tr.asarray)) == plain(program(theirs, torch.tensor))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 4},
        {"batch_size": 4, "drop_last": True, "pin_memory": False},
        {"batch_size": None},
        {"batch_size": 2, "sampler": [5, 1, -1]},
        {"batch_sampler": [[0], [3, 2, 2]]},
        {"batch_size": 3, "collate_fn": lambda examples: [x["text"] for x in examples]},
        {"batch_size": 3, "num_workers": 2, "prefetch_factor": 1, "multiprocessing_context": "fork"},
    ],
    ids=lambda options: ",".join(options) or "defaults",
)
def test_batches_have_the_same_values_dtypes_and_containers(options):
    def program(library, tensor):
        loader = library.DataLoader(EXAMPLES, **options)
        return len(loader), loader.batch_size, loader.drop_last, loader.prefetch_factor, list(loader)

    agree(program)


def test_arguments_come_in_the_same_order():
    import inspect

    for name in ours.__all__:
        if name != "Sampler" and not name.endswith(("Dataset", "info")):
            mine, peer = (list(inspect.signature(getattr(x, name)).parameters) for x in (ours, theirs))
            assert mine[: len(peer)] == peer


def test_data_sets_that_are_made_of_others():
    def program(library, tensor):
        whole = library.TensorDataset(tensor(GRID), tensor(np.arange(11)))
        part = library.Subset(whole, [7, 0, 2, 9])
        joined = library.ConcatDataset([part, [], whole]) + library.Subset(part, [1])
        lookups = whole[3], whole[1:3], part[-1], part[[0, 1]], joined[-1], joined[4], joined.cumulative_sizes
        indexed_in_bulk = library.DataLoader(whole, None, sampler=library.BatchSampler(range(5), 2, False))
        return lookups, list(indexed_in_bulk), [list(library.DataLoader(x, 3)) for x in (whole, part, joined)]

    agree(program)


@pytest.mark.parametrize("lengths", [[0.5, 0.5], [0.3, 0.3, 0.4], [0.1] * 10, [1], [8, 3], [11, 0]])
def test_splits_have_the_same_lengths(lengths):
    agree(lambda library, tensor: list(map(len, library.random_split(EXAMPLES, lengths))))


@pytest.mark.parametrize("divided_by", ["itself", "worker_init_fn"])
@pytest.mark.parametrize(("workers", "drop_last"), [(0, False), (3, False), (3, True)])
def test_a_stream_that_is_divided_comes_in_the_same_order(divided_by, workers, drop_last):
    def program(library, tensor):
        parts = [range(2), range(2, 11), range(11, 16)]

        class Numbers(library.IterableDataset):
            part = range(16)

            def __iter__(self):
                info = divided_by == "itself" and library.get_worker_info()
                return iter(parts[info.id] if info else self.part)

        def prepare(number):
            Numbers.part = parts[number]

        options = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
        options["worker_init_fn"] = prepare if divided_by == "worker_init_fn" else None
        return list(library.DataLoader(Numbers(), 2, drop_last=drop_last, **options))

    agree(program)


@pytest.mark.parametrize(
    "make",
    [
        lambda library: library.SequentialSampler(range(4)),
        lambda library: library.RandomSampler(range(4)),
        lambda library: library.RandomSampler(range(3), num_samples=5),
        lambda library: library.RandomSampler(range(4), replacement=True, num_samples=3),
        lambda library: library.SubsetRandomSampler([3, 0, 2]),
        lambda library: library.WeightedRandomSampler([1, 0, 6, 3], 3),
        lambda library: library.WeightedRandomSampler([1, 0, 6, 3], 2, replacement=False),
    ],
)
def test_samplers_have_the_same_distribution_at_each_place_and_repeat_as_often(make):
    def statistics(sampler):
        drawn = np.array([list(sampler) for _ in range(1000)])
        assert drawn.shape[1] == len(sampler)
        repeats = drawn[:, :, None] == drawn[:, None, :]
        return np.concatenate([(drawn[..., None] == np.arange(4)).mean(0).ravel(), repeats.mean(0).ravel()])

    tr.random.seed(0), torch.manual_seed(0)
    mine, peer = statistics(make(ours)), statistics(make(theirs))
    np.testing.assert_allclose(mine, peer, atol=0.08)
    np.testing.assert_array_equal(mine == 0, peer == 0)


def test_pytorchs_own_data_sets_and_draws_work_at_any_number_of_workers():
    class Noise(theirs.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return torch.rand(2)

    class Flow(theirs.IterableDataset, Noise):
        def __iter__(self):
            return map(Noise().__getitem__, range(4))

    for source in Noise(), Flow():
        alone, shared = (
            [
                x.tolist()
                for x in ours.DataLoader(source, seed=0, num_workers=n, multiprocessing_context="fork")
            ]
            for n in (0, 2)
        )
        assert alone == shared and len(np.unique(alone)) == 8
