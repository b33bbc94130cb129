"""Ranks on shares of each batch, against one process on whole batches."""

import copy

import numpy as np
import pytest

import treadle as tr
from tests.distributed.launching import assert_same_on_all_ranks, on_ranks
from treadle import distributed, nn, optim, training
from treadle.data import DataLoader
from treadle.distributed import Replica, ShardedLoader, _averaging, _job
from treadle.nn.functional import cross_entropy


def dataset(rows):
    inputs = np.random.default_rng(0).standard_normal((rows, 5), np.float32)
    return inputs, inputs[:, :3].argmax(axis=1)


def network(*middle):
    return nn.Sequential(nn.Linear(5, 8), *middle, nn.Tanh(), nn.Linear(8, 3))


def assert_close(ours, theirs):
    for x, y in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.float64(x), np.float64(y), rtol=2e-5, atol=2e-6)


def gradients(model):
    return [x.grad for x in model.parameters()]


def train(model, batches, replica=None, wrap=tr.jit):
    """With SGD, since Adam would hide a gradient that is wrong by a factor."""
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        loss = cross_entropy(model(x), y)
        loss.backward()
        if replica:
            replica.average_gradients(len(x))
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return distributed.mean(loss, len(x)) if replica else loss, norm

    return [value for _ in range(2) for x, y in batches for value in step(x, y)]


def compare_with_one_process(rows, wrap=tr.jit, device="cpu"):
    model = network().to(device)  # unseeded, so different on each rank
    replica = Replica(model)
    alone = copy.deepcopy(model)
    shares = ShardedLoader(dataset(rows), 8, shuffle=True, seed=distributed.rank())
    losses = train(model, shares, replica, wrap)
    assert_close(losses, train(alone, DataLoader(dataset(rows), 8, shuffle=True, seed=0)))
    assert_close(model.parameters(), alone.parameters())
    assert_same_on_all_ranks([*model.parameters(), *losses])


@on_ranks(2)
def test_two_ranks_on_half_batches_match_one_process():
    for last_batch in 8, 5, 1:  # even, uneven, and one that leaves a rank with nothing
        compare_with_one_process(16 + last_batch)
    compare_with_one_process(17, device="reference")


@on_ranks(3)
def test_three_ranks_match_whether_or_not_each_jits_and_in_any_buckets():
    _averaging.BUCKET_BYTES, _job.MOST_ELEMENTS = 128, 16
    compare_with_one_process(17, tr.jit if distributed.rank() == 1 else lambda step: step)


@on_ranks(2)
def test_gradients_accumulate_with_one_exchange_or_many():
    model, (x, y), rank = network(), dataset(12), distributed.rank()
    replica = Replica(model)
    cross_entropy(model(x), y).backward()
    expected = gradients(model)

    model.zero_grad()
    pieces = [[slice(0, 4), slice(4, 7)], [slice(7, 11), slice(11, 12)]][rank]
    for rows in pieces:
        (cross_entropy(model(x[rows]), y[rows], reduction="sum") / [7, 5][rank]).backward()
    replica.average_gradients([7, 5][rank])
    assert_close(gradients(model), expected)

    @tr.jit
    def accumulate(x, y):
        (cross_entropy(model(x), y) / 3).backward()
        replica.average_gradients(len(x))

    model.zero_grad()
    for start in 0, 4, 8:
        rows = slice(start, start + 3) if rank else slice(start + 3, start + 4)
        accumulate(x[rows], y[rows])
    assert_close(gradients(model), expected)


@on_ranks(2)
def test_a_weight_may_be_a_count_of_labels_that_changes_within_one_plan():
    model, (x, y) = network(), dataset(8)
    replica, mine = Replica(model), slice(4 * distributed.rank(), 4 * distributed.rank() + 4)

    @tr.jit
    def differentiate(x, y):
        model.zero_grad()
        cross_entropy(model(x), y).backward()
        replica.average_gradients((y != -100).sum())

    for ignored in 1, 4:
        y[:ignored] = -100
        model.zero_grad()
        cross_entropy(model(x), y).backward()
        expected = gradients(model)
        differentiate(x[mine], y[mine])
        assert_close(gradients(model), expected)
    differentiate(x[:4], y[:4])
    assert not any(gradient.any() for gradient in gradients(model))


@on_ranks(2)
def test_parameters_of_every_dtype_may_lack_a_gradient_on_some_ranks():
    dtypes, rank = [tr.float16, tr.float64, tr.bfloat16, tr.float32], distributed.rank()
    model = nn.ParameterList([nn.Parameter(tr.ones(3, dtype=dtype)) for dtype in dtypes * 2])
    model[4].requires_grad = False
    replica = Replica(model)

    @tr.jit
    def differentiate():
        (model[0] * 60000).sum().backward()  # twice this is past float16's range
        (model[1] * (1 + 2**-40)).sum().backward()
        (model[2 + rank] * 4).sum().backward()
        replica.average_gradients(1 + 2 * rank)

    differentiate()
    assert [x.grad.dtype for x in list(model)[:4]] == dtypes
    found = [None if x.grad is None else x.grad[0].item() for x in model]
    assert found == [60000, 1 + 2**-40, 1, 3, None, 0, 0, 0]


@on_ranks(2)
def test_running_statistics_are_averaged_and_other_buffers_are_left_alone():
    model, (x, y), rank = network(nn.BatchNorm1d(8), nn.BatchNorm1d(8).eval()), dataset(7), distributed.rank()
    model.register_buffer("own", tr.full(2, rank), persistent=False)
    frozen = model[2].running_mean = tr.random.normal(shape=8)
    replica = Replica(model)
    assert model.own.tolist() == [0, 0]
    model.own[...] = rank
    alone, before = copy.deepcopy(model), frozen.tolist()
    alone(x)

    @tr.jit
    def differentiate(x, y):
        if len(x):
            cross_entropy(model(x), y).backward()
        replica.average_gradients(len(x))

    differentiate(*[(x[:4], y[:4]), (x[4:], y[4:])][rank])
    assert_close([model[1].running_mean], [alone[1].running_mean])
    differentiate(x[: 4 * rank], y[: 4 * rank])
    assert_same_on_all_ranks(model.state_dict().values())
    assert model[1].num_batches_tracked.item() == 2
    assert (model.own.tolist(), frozen.tolist()) == ([rank, rank], before)


@on_ranks(2)
def test_exchanges_under_jit_are_not_dropped_merged_reordered_or_repeated():
    rank = distributed.rank()

    @tr.jit
    def step(x):
        unused, same = distributed.mean(x), distributed.mean(x)
        first, second = distributed.mean(x * 10), distributed.mean(tr.asarray(100.0 * rank))
        return (second, first, same, unused) if rank else (first, second)

    for value in 1.0, 2.0:
        tr.explain(step, tr.asarray(value)) if rank else None
        results = [x.item() for x in step(tr.asarray(value + 2 * rank))]
        middle = value + 1
        assert results == ([50, 10 * middle, middle, middle] if rank else [10 * middle, 50])

    distributed.mean(1.0)  # never read, on any rank
    means = distributed.mean({"a": rank, "b": [tr.asarray([rank == 0, True])]}, weight=1 + 2 * rank)
    assert (means["a"].item(), means["b"][0].tolist()) == (0.75, [0.25, 1])

    x = tr.ones(())
    x.requires_grad = True
    with pytest.raises(tr.TreadleError, match="would repeat the exchange"):
        tr.jit(lambda x: x * distributed.mean(x))(x).backward()
    assert distributed.mean(rank).item() == 0.5


class RefusesEmptyBatches(nn.Module):
    def forward(self, x):
        return x.reshape(len(x), -1)


@on_ranks(2)
def test_fit_on_a_sharded_loader_matches_one_process():
    def fit(loader, seed):
        tr.random.seed(seed)
        model = network(RefusesEmptyBatches())
        history = training.fit(
            model,
            optim.SGD(model.parameters(), lr=0.1, momentum=0.9),
            cross_entropy,
            loader(dataset(17), 8, shuffle=True),
            epochs=2,
            validation=loader(dataset(9), 8),
            metrics={"accuracy": lambda logits, y: logits.argmax(axis=1) == y},
            progress=False,
        )
        return [*model.parameters(), *[tr.asarray(history[name], tr.float64) for name in sorted(history)]]

    together = fit(ShardedLoader, distributed.rank())
    assert_close(together, fit(DataLoader, 0))
    assert_same_on_all_ranks(together)

    model, (x, y) = network(), dataset(8)
    x[7] = np.nan  # in the share of rank 1
    with pytest.raises(RuntimeError, match="the loss is nan at step 1"):
        training.fit(model, optim.SGD(model.parameters()), cross_entropy, ShardedLoader((x, y), 8))
    assert all(tr.isfinite(x).all() for x in model.parameters())


@on_ranks(2)
def test_a_resumed_job_ends_bit_for_bit_where_an_unbroken_one_does(tmp_path):
    def fit(name, stop=None):
        tr.random.seed(0)
        model = network(nn.BatchNorm1d(8), nn.Dropout(0.5))
        optimizer = optim.Adam(model.parameters(), lr=0.1)

        def factor(step):
            if step == stop:
                raise InterruptedError
            return 0.9**step

        history = training.fit(
            model,
            optimizer,
            cross_entropy,
            ShardedLoader(dataset(24), 8, shuffle=True),
            epochs=2,
            scheduler=optim.lr_scheduler.LambdaLR(optimizer, factor),
            checkpoint=tmp_path / ("unreachable" if distributed.rank() else "") / name,
            checkpoint_every=1,
            progress=False,
        )
        return history, [x.tolist() for x in model.state_dict().values()], tr.random.get_state()

    with pytest.raises(InterruptedError):
        fit("broken.safetensors", stop=5)
    others = distributed.load_checkpoint(tmp_path / "broken.safetensors")
    assert others["fit"]["step"] == 4
    assert fit("broken.safetensors") == fit("unbroken.safetensors")


@on_ranks(3)
def test_ranks_draw_differently_and_checkpoints_move_between_jobs_of_any_size(tmp_path):
    from mpi4py import MPI

    def draws():
        return MPI.COMM_WORLD.allgather(int(tr.random.integers(1 << 62)))

    model, path = nn.Linear(2, 2), tmp_path / "run.safetensors"
    tr.random.seed(0)
    expected = draws()[0]
    tr.random.seed(0)
    Replica(model)
    assert len(set(first := draws())) == 3
    assert first[0] == expected

    distributed.save_checkpoint(path, model=model, note=tr.ones(2, dtype=tr.bfloat16))
    after = draws()
    assert distributed.load_checkpoint(path, model=nn.Linear(2, 2))["note"].tolist() == [1, 1]
    assert draws() == after
    distributed.load_checkpoint(path, restore_random=False)
    assert set(draws()).isdisjoint(after)
    training.load_checkpoint(path, model=nn.Linear(2, 2))
    MPI.COMM_WORLD.Barrier()

    if distributed.rank() == 0:
        training.save_checkpoint(path, model=model)
    assert distributed.load_checkpoint(path, model=(other := nn.Linear(2, 2))) == {}
    assert other.weight.tolist() == model.weight.tolist()
    assert len(set(draws())) == 3

    with pytest.raises(FileNotFoundError):
        distributed.load_checkpoint(tmp_path / "absent.safetensors")
    with pytest.raises(FileNotFoundError):
        distributed.save_checkpoint(tmp_path / "absent" / "run.safetensors", model=model)
    with pytest.raises(ValueError, match="'weight' has shape"):
        distributed.load_checkpoint(path, model=nn.Linear(3, 2))


@on_ranks(2)
def test_models_on_an_emulated_gpu_exchange_through_the_host(tmp_path):
    from tests.backends.cuda import emulator

    emulator.plug_in(pytest.MonkeyPatch())
    compare_with_one_process(17, tr.jit if distributed.rank() else lambda step: step, "cuda")

    model, path = network(nn.BatchNorm1d(8)).to("cuda"), tmp_path / "run.safetensors"
    for epochs in 1, 2:
        optimizer, batches = optim.SGD(model.parameters(), momentum=0.9), ShardedLoader(dataset(16), 8)
        training.fit(model, optimizer, cross_entropy, batches, epochs=epochs, checkpoint=path, progress=False)
    assert {x.device for x in [*gradients(model), *model.state_dict().values()]} == {"cuda"}
    assert_same_on_all_ranks(model.state_dict().values())


@on_ranks(2)
def test_one_step_may_average_on_the_gpu_and_on_the_host():
    from tests.backends.cuda import emulator

    emulator.plug_in(pytest.MonkeyPatch())

    def step(gpu, cpu):
        first = distributed.mean(gpu @ gpu)
        return distributed.mean(len(cpu)), first, *distributed.mean([cpu.sum(), gpu.sum()])

    gpu, cpu = (tr.ones(1 + distributed.rank(), device=device) for device in ("cuda", "cpu"))
    for call in step, *[tr.jit(step)] * 3, step:
        means = [(x.device, x.item()) for x in call(gpu, cpu)]
        assert means == [("cpu", 1.5), ("cuda", 1.5)] * 2


@on_ranks(2)
def test_fit_matches_one_process_on_losses_that_are_no_mean_over_rows():
    x, y = dataset(17)
    y[:6] = -100  # all of rank 0's first share, and half of rank 1's

    def fit(loader, loss):
        tr.random.seed(0)
        model = network()
        history = training.fit(
            model, optim.SGD(model.parameters(), 0.1), loss, loader((x, y), 8), progress=False
        )
        return [*model.parameters(), history["loss"]]

    weighted = nn.CrossEntropyLoss(tr.asarray([1.0, 5.0, 0.2]), label_smoothing=0.1)
    for loss in cross_entropy, weighted, nn.CrossEntropyLoss(reduction="sum"):
        assert_close(fit(ShardedLoader, loss), fit(DataLoader, loss))


@on_ranks(2)
def test_every_rank_takes_back_a_step_that_spoils_one():
    model, (x, y) = network(), dataset(8)
    model.register_buffer("peak", tr.zeros(()))
    model.register_forward_pre_hook(lambda model, inputs: model.peak.fill((inputs[0] ** 2).max()))
    x[7, 0] = 1e30  # in the share of rank 1
    optimizer = optim.SGD(model.parameters(), 0.1)
    Replica(model)
    before = [x.tolist() for x in model.state_dict().values()]
    with pytest.raises(RuntimeError, match="'peak' would not be finite at step 1"):
        training.fit(model, optimizer, cross_entropy, ShardedLoader((x, y), 8))
    assert [x.tolist() for x in model.state_dict().values()] == before

    wrapped = ((x * 2, y) for x, y in ShardedLoader(dataset(8), 8))
    with pytest.raises(ValueError, match="pass the ShardedLoader itself"):
        training.fit(model, optimizer, cross_entropy, wrapped)


@on_ranks(2)
def test_a_parameter_that_no_rank_uses_is_left_alone():
    rank = distributed.rank()
    model = nn.ParameterList([nn.Parameter(tr.ones(3)) for _ in range(3)])
    alone, replica = copy.deepcopy(model), Replica(model)
    optimizer, oracle = (optim.AdamW(x.parameters(), 0.1, weight_decay=0.5) for x in (model, alone))

    def step(used):
        optimizer.zero_grad()
        for _ in range(2):
            (model[used] ** 2).sum().backward()
            replica.average_gradients(1)
        optimizer.step()

    step = tr.jit(step) if rank else step
    for used in (0, 1), (0, 0), (1, 0), (0, 0):
        step(used[rank])
        oracle.zero_grad()
        sum((alone[n] ** 2).sum() for n in used).backward()
        oracle.step()
    assert_close(model.parameters(), alone.parameters())
    assert model[2].tolist() == [1, 1, 1]
