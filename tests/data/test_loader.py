import threading

import numpy as np
import pytest

import treadle as tr
from treadle.data import DataLoader

ROWS = np.arange(10)


def epoch(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("prefetch", [0, 2, 100])
def test_batches_come_in_order_with_a_short_last_one(prefetch):
    loader = DataLoader(ROWS, 4, prefetch=prefetch)
    assert (epoch(loader), len(loader), loader.epoch) == ([[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]], 3, 1)
    loader = DataLoader(ROWS, 4, drop_last=True, prefetch=prefetch)
    assert (epoch(loader), len(loader)) == ([[0, 1, 2, 3], [4, 5, 6, 7]], 2)


def test_each_epoch_is_a_new_permutation_that_follows_the_seed():
    loader = DataLoader(ROWS, 10, shuffle=True, seed=1)
    (first,), (second,) = epoch(loader), epoch(loader)
    assert first != second
    assert sorted(first) == sorted(second) == ROWS.tolist()
    assert epoch(DataLoader(ROWS, 10, shuffle=True, seed=1)) == [first]


def test_the_global_seed_reaches_a_loader_only_when_it_is_made():
    tr.random.seed(3)
    first = DataLoader(ROWS, 10, shuffle=True)
    tr.random.seed(3)
    second, state = DataLoader(ROWS, 10, shuffle=True), tr.random.get_state()
    assert epoch(first) == epoch(second)
    assert tr.random.get_state() == state


@pytest.mark.parametrize("shuffle", [False, True])
def test_files_tensors_and_odd_layouts_stay_aligned(tmp_path, shuffle):
    grid = np.stack([ROWS, ROWS], axis=1)
    np.save(tmp_path / "a.npy", ROWS)
    np.savez(tmp_path / "b.npz", b=ROWS)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    arrays = tr.asarray(ROWS), mapped, ROWS.astype(">i4"), np.asfortranarray(grid)
    for a, named, *others in DataLoader((tmp_path / "a.npy", str(tmp_path / "b.npz"), *arrays), 3, shuffle):
        assert all(x.numpy().reshape(len(a), -1)[:, -1].tolist() == a.tolist() for x in [named["b"], *others])


def test_a_file_over_the_budget_is_read_in_place_until_it_changes(tmp_path):
    np.save(path := tmp_path / "x.npy", np.arange(1 << 20).reshape(1024, -1))
    (unusable := tmp_path / "file").touch()  # as a folder, so that any spill fails
    with tr.settings(memory_limit="1MB", spill_dir=unusable):
        batches = iter(DataLoader(path, 2, prefetch=0))
        assert next(batches).numpy()[1, 0] == 1024
        np.save(path, np.zeros(3))
        with pytest.raises(tr.TreadleError, match="has changed"):
            next(batches)


def test_an_epoch_sees_earlier_writes_to_a_tensor():
    source = tr.arange(4)
    loader = DataLoader(source, 4)
    source += 1
    assert next(iter(loader)).tolist() == [1, 2, 3, 4]


def test_a_batch_does_not_follow_later_writes_to_the_source():
    source = ROWS.copy()
    batch = next(iter(DataLoader(source, 2)))
    source[...] = -1
    assert batch.tolist() == [0, 1]


@pytest.mark.parametrize("taken", range(7))
def test_resuming_gives_the_batches_that_were_left(taken):
    def batches(loader):
        for _ in range(loader.epoch, 3):
            yield from (batch.tolist() for batch in loader)

    first, second = (DataLoader(ROWS, 4, shuffle=True, seed=seed) for seed in (1, 2))
    unbroken = batches(first)
    for _ in range(taken):
        next(unbroken)
    second.load_state_dict(first.state_dict())
    assert second.state_dict() == first.state_dict()
    assert list(batches(second)) == list(unbroken)


def test_an_abandoned_loop_leaves_no_thread_and_no_position():
    loader, threads = DataLoader(ROWS, 4), set(threading.enumerate())
    next(iter(loader))
    assert set(threading.enumerate()) <= threads
    assert len(epoch(loader)) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DataLoader((ROWS, ROWS[1:])), r"\(10,\), \(9,\)"),
        (lambda: DataLoader(ROWS, 0), "batch_size"),
        (lambda: DataLoader(object()), "has no rows"),
        (lambda: DataLoader(np.array(["text"])), "numbers"),
        (lambda: DataLoader("absent.npy"), "absent.npy"),
        (lambda: DataLoader(ROWS, 2).load_state_dict(DataLoader(ROWS, 3).state_dict()), "batch_size=3"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(tr.TreadleError, match=message):
        call()
