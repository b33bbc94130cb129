import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import treadle as tr
from tests.data.datasets import Calling, Divided, Stream, augmented, draws, epoch, epochs
from tests.random.test_fork import in_child
from treadle import data
from treadle.data import DataLoader, get_worker_info

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def forked(*args, **options):
    return DataLoader(*args, **{"num_workers": 2, "multiprocessing_context": "fork", "seed": 0} | options)


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


def noisy(examples):
    return data.default_collate(examples) + sum(draws())


@pytest.mark.parametrize("source", [Calling(augmented), Stream()], ids=["indexed", "stream"])
def test_batches_and_draws_are_the_same_at_any_number_of_workers(source):
    def run(**options):
        shuffle = isinstance(source, Calling)
        return list(epochs(forked(source, 3, shuffle, collate_fn=noisy, **options)))

    alone = run(num_workers=0)
    assert (
        alone == run(num_workers=1) == run(num_workers=3, prefetch_factor=1) == run(persistent_workers=True)
    )


def test_a_spawned_worker_gives_the_same():
    spawned = forked(Calling(augmented), 4, num_workers=1, multiprocessing_context="spawn")
    assert epoch(spawned) == epoch(forked(Calling(augmented), 4, num_workers=0))


@pytest.mark.parametrize(
    ("source", "workers"), [(Calling(augmented), 3), (Stream(), 0), (Divided(), 3)], ids=type
)
@pytest.mark.parametrize("taken", [1, 4, 5, 6])
def test_resuming_is_exact(source, workers, taken):
    first = forked(source, 2, num_workers=3 if isinstance(source, Divided) else 2)
    second, unbroken = forked(source, 2, num_workers=workers, seed=1), epochs(first)
    assert len(list(itertools.islice(unbroken, taken))) == taken
    second.load_state_dict(first.state_dict())
    assert list(epochs(second)) == list(unbroken)


def test_a_divided_stream_resumes_only_with_as_many_workers():
    first, second = forked(Divided(), num_workers=3), forked(Divided())
    next(iter(first))
    second.load_state_dict(first.state_dict())
    with pytest.raises(tr.TreadleError, match="num_workers=3"):
        list(second)


def test_a_stream_that_asks_about_workers_only_later_loses_nothing():
    assert [x[0, 0].item() for x in forked(Stream() + Divided(), num_workers=3)] == [*range(10)] * 2


def test_seeding_the_workers_does_not_repeat_another_librarys_stream():
    class IterableDataset:
        def __iter__(self):
            return iter(range(3))

    loader = forked(IterableDataset(), worker_init_fn=lambda number: np.random.seed(get_worker_info().seed))
    assert epoch(loader) == [[0], [1], [2]]


@pytest.mark.parametrize(("persistent", "processes"), [(False, 6), (True, 2)])
def test_workers_are_prepared_once_and_may_persist_past_an_abandoned_loop(persistent, processes):
    def prepare(number):
        get_worker_info().dataset.marks.append(number)

    def describe(index):
        info = get_worker_info()
        return index, info.id, info.num_workers, tuple(source.marks), os.getpid(), info.seed

    source = Calling(describe, 6)
    source.marks = []
    loader = forked(source, None, collate_fn=tuple, worker_init_fn=prepare, persistent_workers=persistent)
    seen = [*loader, *itertools.islice(loader, 2), *loader]
    assert [x[:4] for x in seen] == [(i, i % 2, 2, (i % 2,)) for i in [*range(6), 0, 1, *range(6)]]
    assert (len({x[4] for x in seen}), len({x[5] for x in seen})) == (processes, 6)
    assert get_worker_info() is None


def test_two_loops_at_once_do_not_mix_their_batches():
    loader = forked(list(range(6)), 2, persistent_workers=True)
    assert all(a.tolist() == b.tolist() for a, b in zip(loader, loader, strict=True))


def test_workers_read_only_so_far_ahead():
    asked = []
    loop = iter(forked(list(range(99)), sampler=(asked.append(i) or i for i in range(99)), prefetch_factor=3))
    next(loop)
    assert len(asked) == 1 + 2 * 3 + 1  # the one handed out, the workers', and a look for the end


def test_large_batches_and_orders_cross_whole_in_every_kind_of_holder():
    scratch = np.zeros(1 << 19)

    def collate(examples):
        scratch[:] = examples[0]
        return (
            scratch,
            tr.full((2, 0), 1),
            tr.asarray(examples[0] > 0),
            tr.asarray(examples, tr.bfloat16),
            "text",
        )

    batches = list(
        forked(list(range(4)), batch_sampler=[[i] * 200_000 for i in range(4)], collate_fn=collate)
    )
    for number, (array, empty, flag, halves, text) in enumerate(batches):
        assert (array == number).all() and array.flags.writeable
        assert (empty.shape, flag.tolist(), text) == ((2, 0), number > 0, "text")
        assert (halves.dtype, halves.tolist()) == (tr.bfloat16, [number] * 200_000)


class Picky(LookupError):
    def __init__(self, code, path):
        super().__init__(f"{code} at {path}")
        self.code = code


def local_error():
    class Local(OSError):
        pass

    return Local("no luck")


@pytest.mark.parametrize(
    ("error", "kind", "text"),
    [
        (KeyError("label"), KeyError, "label"),
        (Picky(7, "a.png"), Picky, "7 at a.png"),
        (local_error(), OSError, "Local: no luck"),
        (ValueError(threading.Lock()), ValueError, "lock"),
    ],
)
def test_a_workers_error_reaches_the_caller_in_its_turn(error, kind, text):
    def explode(index):
        if index == 3:
            raise error
        return index

    seen = []
    with pytest.raises(kind, match=text) as caught:
        for batch in forked(Calling(explode)):
            seen.append(batch.item())
    assert seen == [0, 1, 2]
    assert "worker 1" in caught.value.__notes__[0] and "in explode" in caught.value.__notes__[0]
    assert not [x for x in multiprocessing.active_children() if x.name.startswith("treadle")]


@pytest.mark.parametrize("source", [[1, 2], Stream()], ids=["indexed", "stream"])
def test_errors_in_preparing_and_in_sending_reach_the_caller(source):
    with pytest.raises(ZeroDivisionError):
        list(forked(source, worker_init_fn=lambda number: 1 / 0))
    with pytest.raises(TypeError, match="pickle"):
        list(forked(source, collate_fn=lambda examples: threading.Lock()))


@pytest.mark.parametrize(
    ("end", "message"),
    [
        (lambda: os._exit(3), "worker 1 exited unexpectedly, with code 3"),
        (sys.exit, "code 0"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by signal 9"),
    ],
)
def test_a_dead_worker_is_an_error_and_the_next_loop_has_new_ones(end, message):
    loader = forked(Calling(lambda index: end() if index == 3 else index), persistent_workers=True)
    with pytest.raises(RuntimeError, match=message):
        list(loader)
    loader.dataset.function = int
    assert len(epoch(loader)) == 10
    del loader


def test_a_stuck_worker_times_out_and_is_ended():
    with pytest.raises(RuntimeError, match=r"timed out after 0\.05 seconds"):
        list(forked(Calling(lambda index: time.sleep(600)), timeout=0.05))


def test_a_forked_child_leaves_its_parents_workers_alone():
    loader = forked(list(range(6)), persistent_workers=True)
    next(loop := iter(loader))

    def child():
        with pytest.raises(RuntimeError, match="belong to the parent"):
            next(loop)
        return epoch(loader)

    assert in_child(child) == [[0], *epoch(loop)]


ORPHANING = """
import os, re, threading, time
from treadle.data import DataLoader

def collate(examples):
    if examples[0] > 1:
        {stall}
    return os.getpid()

def run():
    loop = iter(DataLoader(list(range(9)), num_workers=2, collate_fn=collate, multiprocessing_context="fork"))
    print(next(loop), next(loop), flush=True)
    time.sleep(600)

{start}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    ("stall", "start"),
    [
        ("time.sleep(600)", "threading.Thread(target=run).start()"),
        ("time.sleep(0.2); re.match('(a*)*b', 'a' * 99)", "run()"),
    ],
    ids=["asleep", "holding the GIL"],
)
def test_no_worker_outlives_a_parent_that_is_killed(stall, start):
    def running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False

    program = ORPHANING.format(stall=stall, start=start)
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        workers = list(map(int, parent.stdout.readline().split()))
        time.sleep(0.3)
        parent.kill()
    deadline = time.monotonic() + 60
    while (left := list(filter(running, workers))) and time.monotonic() < deadline:
        time.sleep(0.02)
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert (len(workers), left) == (2, [])


class Drawing:
    def __init__(self, generator, draw):
        self.generator, self.draw = generator, draw

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return float(self.draw(self.generator))


OWN = np.random.default_rng(0)


@pytest.mark.parametrize(
    "source",
    [
        Drawing(np.random.default_rng(0), lambda x: x.random()),
        Drawing(np.random.RandomState(0), lambda x: x.randn()),
        Drawing(random.Random(0), lambda x: x.random()),
        Drawing(tr.random.Generator(0), lambda x: x.uniform()),
        data.Subset(Drawing(None, lambda _: OWN.random()), range(4)),
    ],
)
def test_a_data_sets_own_generator_repeats_in_no_worker_and_no_epoch(source):
    def run(workers):
        loader = forked(source, num_workers=workers)
        return [x.item() for _ in range(2) for x in loader]

    assert len(set(drawn := run(2))) == 8 and run(1) == drawn


def test_a_generator_that_worker_init_fn_seeds_is_left_to_it():
    source = Drawing(random.Random(0), lambda x: x.random())
    loader = forked(source, worker_init_fn=lambda number: source.generator.seed(number + 1))
    first, second = random.Random(1), random.Random(2)
    assert [x.item() for x in loader] == [x.random() for x in (first, second, first, second)]


def test_workers_divide_one_shuffle_by_a_streams_own_generator_and_each_epoch_has_another():
    class Shuffled(data.IterableDataset):
        generator = np.random.default_rng(0)

        def __iter__(self):
            return iter(self.generator.permutation(12)[get_worker_info().id :: 2])

    loader = forked(Shuffled())
    first, second = ([x.item() for x in loader] for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == list(range(12))


def test_a_worker_init_fn_divides_a_stream_only_if_it_uses_its_number():
    class Counting(data.IterableDataset):
        start, step = 0, 1

        def __iter__(self):
            return iter(range(self.start, 4, self.step))

    def divide(number):
        source.start, source.step = number, 2

    source = Counting()
    for prepare in divide, lambda number: None, lambda number: random.seed(get_worker_info().seed):
        assert epoch(forked(source, worker_init_fn=prepare)) == [[0], [1], [2], [3]]
