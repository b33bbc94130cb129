"""Loaders over data sets that are read an example at a time."""

import collections
import dataclasses
import itertools
import pickle
import random

import numpy as np
import pytest

import treadle as tr
from tests.data.datasets import Calling, Stream, augmented, draws, epoch, epochs
from treadle import data, nn, optim
from treadle.data import DataLoader
from treadle.training import fit, load_checkpoint, save_checkpoint

ROWS = np.arange(10)


class Plain:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        assert type(index) is int
        return index


@dataclasses.dataclass
class Record(Plain):
    unused: np.ndarray


@pytest.mark.parametrize(
    "source",
    [Plain(), Record(ROWS[:3]), list(range(10)), list(ROWS), list(tr.arange(10)), dict(enumerate(range(10)))],
    ids=["object", "dataclass", "list", "scalars", "tensors", "dict"],
)
def test_any_indexed_thing_gives_the_batches_of_an_array(source):
    for options in {}, {"shuffle": True}, {"drop_last": True}, {"sampler": [3, 9, 3, 0, 1]}:
        ours, array = (DataLoader(x, 4, seed=1, **options) for x in (source, ROWS))
        assert (len(ours), list(epochs(ours))) == (len(array), list(epochs(array)))


def test_an_iterator_is_read_no_further_than_the_loop_has_got():
    numbers = itertools.count()
    loader = DataLoader(numbers, 2, num_workers=2)
    assert [next(iter(loader)).tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    assert next(numbers) == 4
    with pytest.raises(TypeError, match="no __len__"):
        len(loader)


def test_a_batch_is_fetched_in_one_call_unless_a_subclass_would_be_bypassed():
    class Bulk(Plain):
        def __getitems__(self, indices):
            return [-index for index in indices]

    class Doubled(data.Subset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    assert epoch(DataLoader(data.Subset(Bulk(), [1, 2]), 2)) == [[-1, -2]]
    assert epoch(DataLoader(Doubled(ROWS, [1, 2]), 2)) == [[2, 4]]


def test_a_collate_fn_gets_the_rows_of_arrays_nested_alike():
    loader = DataLoader({"a": ROWS[:3], "b": np.array(["x", "y", "z"])}, 2, collate_fn=list)
    assert list(loader) == [[{"a": 0, "b": "x"}, {"a": 1, "b": "y"}], [{"a": 2, "b": "z"}]]


def test_splits_of_columns_stay_aligned_and_cover_the_whole():
    parts = data.random_split((ROWS, -ROWS), [0.75, 0.25], tr.random.Generator(0))
    inner = data.Subset(parts[0], tr.asarray([-1, 0]))
    for part in (*parts, inner):
        ((x, y),) = DataLoader(part, 10)
        assert x.tolist() == (-y).tolist() == [part[i][0] for i in range(len(part))]
    assert sorted(parts[0].indices + parts[1].indices) == ROWS.tolist() != parts[0].indices + parts[1].indices


def test_gradients_flow_through_a_tensor_dataset():
    x = tr.ones((3, 2))
    x.requires_grad = True
    next(iter(DataLoader(data.TensorDataset(x), 2)))[0].sum().backward()
    assert x.grad.tolist() == [[1, 1], [1, 1], [0, 0]]


def test_a_batch_of_streams_joined_with_plus_crosses_the_join():
    assert [len(x) for x in DataLoader(Stream() + Stream(), 8)] == [8, 8, 4]


@pytest.mark.parametrize("source", [Calling(augmented), Stream()], ids=["indexed", "stream"])
def test_draws_follow_the_seed_and_leave_the_callers_generators_alone(source):
    def around(read):
        random.seed(0), np.random.seed(0), tr.random.seed(0)
        return draws(), read(), draws()

    before, found, after = around(lambda: list(epochs(DataLoader(source, 4, seed=1))))
    assert (before, None, after) == around(lambda: None)
    assert found == list(epochs(DataLoader(source, 4, seed=1))) != list(epochs(DataLoader(source, 4, seed=2)))
    assert len({x for batch in found for row in batch for x in row[1:]}) == 2 * 10 * 3


def test_each_loop_draws_anew_even_if_it_is_abandoned():
    loader = DataLoader(Calling(augmented))
    assert next(iter(loader)).tolist() != next(iter(loader)).tolist()


def test_a_stream_that_seeds_itself_keeps_its_course():
    class Seeding(data.IterableDataset):
        def __iter__(self):
            random.seed(5)
            return (random.random() for _ in range(3))

    own = random.Random(5)
    assert epoch(DataLoader(Seeding())) == [[own.random()] for _ in range(3)]


class Shuffling(data.Sampler):
    def __iter__(self):
        for _ in range(7):
            yield random.randrange(10)


class Counting(data.Sampler):
    offset = 0

    def __iter__(self):
        yield from range(self.offset, self.offset + 5)
        self.offset += 1

    def state_dict(self):
        return {"offset": self.offset}

    def load_state_dict(self, state):
        self.offset = state["offset"]


ORDERS = {
    "shuffle": lambda seed: {"shuffle": True, "batch_size": 4},
    "global draws": lambda seed: {"sampler": Shuffling(), "batch_size": 3},
    "state dict": lambda seed: {"sampler": Counting(), "batch_size": 2},
    "weighted": lambda seed: {"sampler": data.WeightedRandomSampler(ROWS, 3), "batch_size": None},
    "own generator": lambda seed: {
        "batch_sampler": data.BatchSampler(
            data.RandomSampler(ROWS, True, 9, tr.random.Generator(seed)), 3, True
        )
    },
}


@pytest.mark.parametrize("order", [*ORDERS, "stream"])
@pytest.mark.parametrize("taken", [0, 1, 3, 5])
def test_a_checkpoint_resumes_the_order_and_the_draws(order, taken, tmp_path):
    first, second = (
        DataLoader(Calling(augmented), seed=seed, **ORDERS[order](seed))
        if order in ORDERS
        else DataLoader(Stream(), 4, seed=seed)
        for seed in (1, 2)
    )
    unbroken = epochs(first, 3)
    assert len(list(itertools.islice(unbroken, taken))) == taken
    save_checkpoint(tmp_path / "run", data=first)
    load_checkpoint(tmp_path / "run", data=second)
    assert second.state_dict() == first.state_dict()
    assert list(epochs(second, 3)) == list(unbroken)


def test_loaders_that_share_a_generator_both_resume():
    def pair():
        generator = tr.random.Generator(0)
        return [DataLoader(ROWS, 4, shuffle=True, generator=generator) for _ in range(2)]

    saved, loaded = pair(), pair()
    next(rest := iter(saved[0]))
    for one, other in zip(saved, loaded, strict=True):
        other.load_state_dict(one.state_dict())
    assert list(map(epoch, loaded)) == [epoch(rest), epoch(saved[1])]


def test_a_sampler_may_fill_one_list_again_and_again():
    def batches():
        indices = []
        for index in range(3):
            indices[:] = [index]
            yield indices

    assert epoch(DataLoader(ROWS, batch_sampler=batches())) == [[0], [1], [2]]


def test_a_loop_goes_on_after_an_error_which_is_not_counted_as_handed_out():
    loader = DataLoader(Calling(lambda index: 6 // (index - 1), 3))
    loop = iter(loader)
    assert (len(loop), next(loop).item()) == (3, -6)
    with pytest.raises(ZeroDivisionError):
        next(loop)
    assert (loader.batch, epoch(loop), loader.epoch) == (1, [[6]], 1)


def test_a_stray_stop_iteration_does_not_end_the_epoch_quietly():
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(DataLoader(Calling(lambda index: next(iter(())))))


def test_a_jitted_function_that_takes_the_next_batch_gets_each_in_turn():
    loop = iter(DataLoader(Calling(augmented), 2, seed=0))
    step = tr.jit(lambda: next(loop) * 1)
    with pytest.warns(UserWarning):
        assert [step().tolist() for _ in range(5)] == epoch(DataLoader(Calling(augmented), 2, seed=0))


def test_fit_resumes_a_stream_of_unknown_length_in_the_middle(tmp_path):
    class Pairs(data.IterableDataset):
        fails_at = None

        def __iter__(self):
            for index in range(8):
                if index == self.fails_at:
                    raise OSError("unplugged")
                yield np.random.rand(2).astype(np.float32), np.float32([index])

    def run(name, fails_at=None):
        tr.random.seed(0)
        model, loader = nn.Linear(2, 1), DataLoader(Pairs(), 2)
        loader.dataset.fails_at = fails_at
        options = {"epochs": 2, "checkpoint": tmp_path / name, "checkpoint_every": 1, "progress": False}
        return fit(model, optim.SGD(model.parameters(), 0.1), nn.MSELoss(), loader, **options)

    with pytest.raises(OSError, match="unplugged"):
        run("broken", 5)
    assert run("broken") == run("whole")


def test_a_pickled_loader_goes_the_same_way():
    loader = DataLoader(Calling(augmented), 4, shuffle=True)
    assert epoch(pickle.loads(pickle.dumps(loader))) == epoch(loader)


def test_an_endless_sampler_costs_only_what_is_read():
    for sampler in data.RandomSampler(ROWS, True, 1 << 50), data.RandomSampler(ROWS, False, 1 << 50):
        assert set(itertools.islice(sampler, 500)) == set(range(10))


def test_stacking_keeps_the_kind_of_mapping_and_does_not_write_to_the_examples():
    examples = [collections.UserDict(x=np.array([1], ">i2")), collections.UserDict(x=tr.asarray([2.5]))]
    batch = data.default_collate(examples)
    assert (type(batch), batch["x"].tolist(), examples[0]["x"].shape) == (
        collections.UserDict,
        [[1], [2.5]],
        (1,),
    )


def resumed(loader, **changes):
    loader.load_state_dict(loader.state_dict() | changes)
    return list(loader)


MISTAKES = {
    r"example\['x'\] has shapes \[\(1,\), \(2,\)\].*pad": lambda: data.default_collate(
        [{"x": ROWS[:1]}, {"x": ROWS[:2]}]
    ),
    r"example has lengths \[1, 2\]": lambda: data.default_collate([[1], [1, 2]]),
    r"example\[1\] is a NoneType": lambda: data.default_collate([(1, None)]),
    "int in one example, and a str": lambda: data.default_collate([1, "2"]),
    r"example\['x'\] is in some": lambda: data.default_collate([{"x": 1}, {}]),
    "holds <U1": lambda: data.default_collate([np.array(["a"])]),
    "no examples": lambda: data.default_collate([]),
    "only one of": lambda: DataLoader(ROWS, shuffle=True, sampler=[0]),
    "leave out batch_size": lambda: DataLoader(ROWS, 2, batch_sampler=[[0]]),
    "drop_last needs": lambda: DataLoader(ROWS, None, drop_last=True),
    "takes no shuffle": lambda: DataLoader(Stream(), shuffle=True),
    "has no __len__": lambda: DataLoader(data.Dataset()),
    "num_workers must": lambda: DataLoader(ROWS, num_workers=-1),
    "prefetch_factor must": lambda: DataLoader(ROWS, num_workers=1, prefetch_factor=0),
    "timeout must": lambda: DataLoader(ROWS, timeout=float("nan")),
    "collate_fn must": lambda: DataLoader(ROWS, collate_fn="pad"),
    "multiprocessing_context must": lambda: DataLoader(ROWS, multiprocessing_context="threads"),
    "generator must": lambda: DataLoader(ROWS, generator=np.random.default_rng()),
    "not both": lambda: DataLoader(ROWS, seed=0, generator=tr.random.Generator()),
    "index 10 is out of range": lambda: list(DataLoader(ROWS, sampler=[10])),
    "must be integers, not True": lambda: list(DataLoader(ROWS, sampler=[True])),
    "must give lists": lambda: list(DataLoader(ROWS, batch_sampler=[1])),
    "the stream ended after 10": lambda: resumed(DataLoader(Stream()), batch=11),
    "the sampler gave only 1": lambda: resumed(DataLoader(ROWS, sampler=[0]), batch=1),
    "another kind of sampler": lambda: resumed(DataLoader(ROWS), samplers=[{}]),
    "same number of rows": lambda: data.TensorDataset(ROWS, ROWS[1:]),
    "add up to the 10": lambda: data.random_split(ROWS, [4, 4]),
    "must add up": lambda: data.random_split(ROWS, [5.5, 5.25]),
    "numbers from 0 up": lambda: data.random_split(ROWS, [11, -1]),
    "can be indexed, not a Stream": lambda: data.ConcatDataset([ROWS, Stream()]),
    "index -11 is out": lambda: data.ConcatDataset([ROWS])[-11],
    "not negative": lambda: data.WeightedRandomSampler([1, -1], 1),
    "at least 2 weights": lambda: data.WeightedRandomSampler([1, 0], 2, replacement=False),
    "from an empty": lambda: list(data.RandomSampler([], num_samples=1)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(tr.TreadleError, match=message):
        MISTAKES[message]()
