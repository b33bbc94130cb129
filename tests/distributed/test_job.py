"""Starting, sharing a host, and ending: above all, when something goes wrong."""

import os
import subprocess
import sys

import numpy as np
import pytest

import treadle as tr
from tests.distributed.launching import launch, on_ranks
from treadle import _settings, distributed, nn, optim, training
from treadle._system import usable_cores
from treadle.data import DataLoader
from treadle.distributed import Replica, ShardedLoader
from treadle.distributed._job import share_of_cores

START = "import sys, treadle as tr; from treadle import distributed as d\n"


def tied():
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2))
    model[2].weight = model[0].weight
    return model


@on_ranks(2)
def test_ranks_that_differ_are_all_told_how():
    rank = distributed.rank()
    for other, message in [
        (nn.Sequential(nn.Linear(2, 3)), r"'0.weight' as .* \(2, 2\), where rank 1 has .* \(3, 2\)"),
        (nn.Sequential(nn.Linear(2, 2)), r"rank 0 has '2.weight'"),
        (tied().double(), "float32 .* float64"),
        (tied().requires_grad_(False), "trained .* fixed"),
        (tied(), "rank 1 has '2.weight' tied to '0.weight'"),
        (nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2)), r"'1' as Tanh\(\), .* '1' as ReLU"),
    ]:
        with pytest.raises(ValueError, match=f"models differ.*{message}"):
            Replica(other if rank else nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2)))
    with pytest.raises(ValueError, match="rank 0 has rows=8, where rank 1 has rows=9"):
        iter(ShardedLoader(np.zeros(8 + rank), 4))

    replica = Replica(model := nn.Linear(2, 2))
    model.bias.requires_grad = rank == 0
    with pytest.raises(RuntimeError, match=r"rank 0 is in average_gradients with 6 .* rank 1 .* with 4"):
        replica.average_gradients(1)
    with pytest.raises(RuntimeError, match=r"rank 0 is saving a checkpoint, while rank 1 is in mean"):
        distributed.mean(1) if rank else distributed.save_checkpoint("never.safetensors")


@on_ranks(3)
def test_shares_make_up_the_batches_of_rank_0():
    from mpi4py import MPI

    rows = np.arange(23)
    for options in {}, {"shuffle": True}, {"shuffle": True, "drop_last": True}:
        shares = ShardedLoader(rows, 7, seed=distributed.rank(), **options)
        whole = DataLoader(rows, 7, seed=0, **options)
        for _ in range(2):
            for share, batch in zip(shares, whole, strict=True):
                expected = [part.tolist() for part in np.array_split(batch.numpy(), 3)]
                assert MPI.COMM_WORLD.allgather(share.tolist()) == expected


@on_ranks(3)
def test_examples_samplers_and_streams_are_shared_too():
    from mpi4py import MPI

    examples = [(np.full(2, number), str(number)) for number in range(9)]

    def loaders(kind, seed):
        sampler = tr.data.RandomSampler(examples, generator=tr.random.Generator(seed))
        return [
            kind(examples, 4, shuffle=True, seed=seed, num_workers=1),
            kind(examples, 4, sampler=sampler),
            kind(tr.data.ChainDataset([examples]), 4),
        ]

    for shares, whole in zip(loaders(ShardedLoader, distributed.rank()), loaders(DataLoader, 0), strict=True):
        for (share, texts), (batch, _) in zip(shares, whole, strict=True):
            assert (share.shape[1:], list(map(int, texts))) == ((2,), share[:, 0].tolist())
            expected = [part.tolist() for part in np.array_split(batch.numpy(), 3)]
            assert MPI.COMM_WORLD.allgather(share.tolist()) == expected
    noise = next(iter(ShardedLoader(examples, 3, seed=0, collate_fn=lambda _: np.random.rand())))
    assert len(set(MPI.COMM_WORLD.allgather(noise))) == 3


def test_an_exception_on_one_rank_ends_the_job_with_its_traceback():
    program = "import time\ndef explode(): raise KeyError('boom')\nexplode() if d.rank() else time.sleep(600)"
    result = launch(2, "-c", START + program)
    assert result.returncode == 1
    assert "Rank 1 of 2 failed, which ends the job.\nTraceback" in result.stderr
    assert "in explode\n" in result.stderr
    assert "KeyError: 'boom'" in result.stderr


def test_an_exception_before_the_first_call_ends_the_job():
    result = launch(2, "-c", START + "import os\nassert os.environ['PMI_RANK'] == '0', 'boom'\nd.mean(1)")
    assert result.returncode
    assert "AssertionError: boom" in result.stderr


def test_a_rank_that_is_killed_ends_the_job():
    assert launch(
        2, "-c", START + "import signal\nsignal.raise_signal(9) if d.rank() else d.mean(1)"
    ).returncode


@pytest.mark.parametrize("leave", ["pass", "sys.exit('tired')"])
def test_a_rank_that_leaves_early_ends_the_job(leave):
    result = launch(2, "-c", START + f"if d.rank(): {leave}\nelse: tr.jit(d.mean)(1.0)")
    assert result.returncode
    assert "while rank 1 is exiting" in result.stderr
    assert ("tired" in result.stderr) == ("tired" in leave)


def test_one_rank_may_work_on_alone_and_its_status_is_the_jobs():
    result = launch(
        2, "-c", START + "import time\nif not d.rank(): time.sleep(0.3); print('late'); sys.exit(3)"
    )
    assert result.returncode == 3
    assert "late" in result.stdout
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("explicit", [{}, {"TREADLE_THREADS": "5"}])
def test_ranks_share_the_host_unless_told_otherwise(explicit):
    report = "with tr.settings() as s: sys.stdout.write(f'{s.threads} {s.memory_limit}\\n')"
    result = launch(2, "-c", f"import treadle; treadle.ones(3).sum().item()\n{START}{report}", **explicit)
    threads = explicit.get("TREADLE_THREADS", max(usable_cores() // 2, 1))
    assert result.stdout.splitlines() == [f"{threads} {_settings.Settings().memory_limit // 2}"] * 2


def test_cores_are_shared_as_the_launcher_bound_them():
    left, right = set(range(8)), set(range(8, 16))
    assert share_of_cores(16, left | right, [left | right] * 4) == 4
    assert share_of_cores(8, left, [left, right]) == 8
    assert share_of_cores(8, left, [left, left, right, right]) == 4
    assert share_of_cores(6, left, [left, right]) == 3  # under a container's quota
    assert share_of_cores(1, {0}, [{0}] * 3) == 1


def run_without_mpiexec(program, **variables):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


WITHOUT_MPI = f"import sys; sys.modules['mpi4py'] = None\n{START}print(d.rank(), d.size())"


def test_without_mpi_a_script_runs_alone_but_not_as_silent_copies():
    assert run_without_mpiexec(WITHOUT_MPI, SLURM_NTASKS="4").stdout == "0 1\n"  # a batch script, before srun
    for result in (
        launch(2, "-c", WITHOUT_MPI),
        run_without_mpiexec(WITHOUT_MPI, SLURM_STEP_NUM_TASKS="4"),
    ):
        assert result.returncode
        assert "pip install mpi4py" in result.stderr


def test_tasks_that_do_not_ask_for_it_stay_apart():
    program = "import sys; from treadle import *; print('treadle.distributed' in sys.modules)"
    assert run_without_mpiexec(program, SLURM_STEP_NUM_TASKS="4").stdout == "False\n"


def test_a_rank_may_start_worker_processes(tmp_path):
    (tmp_path / "script.py").write_text(
        f"{START}import multiprocessing\n"
        "if __name__ == '__main__' and d.rank():\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool: print(pool.apply(abs, [-7]))"
    )
    result = launch(2, tmp_path / "script.py")
    assert (result.returncode, result.stdout) == (0, "7\n")


def test_the_launcher_of_another_mpi_is_refused():
    result = launch(1, "-c", START + "d.size()", OMPI_COMM_WORLD_SIZE="4")
    assert "4 ranks were started, but MPICH sees 1" in result.stderr


def test_alone_it_trains_to_the_same_bits_as_a_plain_script(tmp_path):
    def fit(loader):
        tr.random.seed(0)
        model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2))
        rows = tr.random.normal(shape=(7, 2))
        history = training.fit(
            model,
            optim.SGD(model.parameters(), lr=0.1),
            nn.MSELoss(),
            loader((rows, rows), 4, shuffle=True),
            epochs=2,
            checkpoint=tmp_path / f"{loader.__name__}.safetensors",
        )
        return history, [x.tolist() for x in model.state_dict().values()]

    assert fit(ShardedLoader) == fit(DataLoader)


def test_misuse_is_named():
    replica = Replica(model := nn.Linear(2, 2))
    for weight in -1, float("nan"), "4", tr.ones(4), np.ones(4), model:
        with pytest.raises(ValueError, match="average_gradients: the weight must be one number"):
            replica.average_gradients(weight)
    with pytest.raises(TypeError, match=r"must be an nn\.Module"):
        Replica(model.parameters())
    with pytest.raises(RuntimeError, match="outside the jitted function"):
        tr.jit(lambda: Replica(model))()
    optimizer = optim.SGD([*model.parameters(), nn.Parameter(tr.ones(1))])
    with pytest.raises(ValueError, match="not the model's"):
        training.fit(model, optimizer, nn.MSELoss(), ShardedLoader((np.ones((2, 2)),) * 2))
    model.requires_grad_(False)
    with pytest.raises(RuntimeError, match="none of the model's parameters"):
        replica.average_gradients(1)
