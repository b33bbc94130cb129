"""The CUDA device as users meet it. The default device stays the CPU, so that a stray tensor shows."""

import copy
import pickle
import sys
import threading

import numpy as np
import pytest

import treadle as tr
from tests.backends.cuda import emulator
from tests.tensor.functions.table import ROWS
from treadle import nn, optim
from treadle._backends.cuda import driver, executable
from treadle._tensor import trees
from treadle.nn import functional
from treadle.testing import assert_close

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def cpu_by_default(compiled, card):
    with tr.settings(device="cpu"):
        yield


@pytest.fixture
def counts(card):
    return card.counts if card else pytest.skip("only the emulator counts its work")


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def on(device, tree):
    return trees.map_leaves(lambda x: tr.asarray(x, device=device) if isinstance(x, np.ndarray) else x, tree)


def tensors_in(tree):
    return [x for x in trees.flatten(tree)[0] if isinstance(x, tr.Tensor)]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_every_array_function_stays_on_the_device(row):
    if not tensors_in(arguments := on("cuda", row.args)):
        return  # it takes no array
    got, want = (tensors_in(row.ours(*x)) for x in (arguments, on("reference", row.args)))
    assert all(x.device == "cuda" for x in got)
    assert_close([x.numpy() for x in got], [x.numpy() for x in want])


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


class Attending(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x, is_causal=True)[0]


MODELS = {
    "mlp": (lambda: [nn.Linear(6, 40), nn.GELU(), nn.Dropout(0.2), nn.Linear(40, 3)], normal(8, 6)),
    "cnn": (
        lambda: [
            *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ConvTranspose2d(8, 4, 2, 2), nn.Upsample(5)),
            *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 3)),
        ],
        normal(8, 3, 8, 8),
    ),
    "transformer": (
        lambda: [
            *(nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)),
            *(Attending(8, 2, add_zero_attn=True, batch_first=True), nn.Flatten(), nn.Linear(40, 3)),
        ],
        rng.integers(0, 9, (8, 5)),
    ),
    "lstm": (lambda: [Recurrent(4, 5, batch_first=True), nn.Flatten(), nn.Linear(15, 3)], normal(8, 3, 4)),
}
LABELS = np.arange(8) % 3


def trainer(name, device, rule=optim.SGD, **options):
    tr.random.seed(0)
    model = nn.Sequential(*MODELS[name][0]()).to(device)
    optimizer = rule(model.parameters(), lr=0.05, **options)

    def step(x, y):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x), y, label_smoothing=0.1)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return model, optimizer, step


@pytest.mark.parametrize("wrap", [tr.jit, lambda step: step], ids=["jit", "eager"])
@pytest.mark.parametrize("name", MODELS)
def test_training_follows_the_reference(name, wrap):
    def train(device):
        model, _, step = trainer(name, device, momentum=0.9)
        step = wrap(step)
        losses = [step(MODELS[name][1], LABELS) for _ in range(4)]
        assert {x.device for x in (*losses, *model.parameters(), *model.buffers())} == {device}
        return [x.numpy() for x in (*losses, *model.state_dict().values())]

    assert_close(train("cuda"), train("reference"), rtol=1e-3, atol=1e-5)


def test_a_jitted_step_is_replayed_as_graphs_and_its_state_stays_on_the_card(counts):
    step, batch = tr.jit(trainer("mlp", "cuda", optim.Adam)[2]), on("cuda", (MODELS["mlp"][1], LABELS))
    kept = [step(*batch) for _ in range(4)]
    counts.clear()
    kept.append(step(*batch))
    # One graph up to the check of the labels, and one for the writes that must wait for it.
    assert (counts["replays"], counts["waits"], counts["kernels"], counts["products"]) == (2, 1, 0, 0)
    assert counts["bytes up"] < 1000 and counts["bytes down"] < 100 and not counts["bytes across"]
    assert kept[-1].item() < kept[0].item()


def test_batches_at_ever_new_addresses_share_a_graph(counts):
    model, data = nn.Linear(6, 4).cuda(), tr.asarray(normal(20, 8, 6), device="cuda")
    predict = tr.jit(tr.no_grad()(model))
    results = [predict(batch) for batch in data]
    assert counts["captures"] == 1 and counts["replays"] >= 17
    assert_close(tr.stack(results).numpy(), model(data).numpy(), atol=1e-6)


def test_weights_that_have_moved_once_are_not_copied_for_ever(counts):
    model, x = nn.Linear(6, 4).cuda(), tr.asarray(normal(8, 6), device="cuda")
    predict = tr.jit(tr.no_grad()(model))
    predict(x)
    model.load_state_dict(nn.Linear(6, 4).state_dict())
    for _ in range(4):
        counts.clear()
        y = predict(x)
    assert (counts["replays"], counts["bytes across"]) == (1, 0)
    assert_close(y.numpy(), model(x).numpy(), atol=1e-6)


def test_a_lone_product_reads_its_operands_where_they_are(counts):
    tr.eval(operands := on("cuda", [normal(9, 9) for _ in range(4)]))
    for x in operands:
        tr.eval(x @ operands[0])
    assert (counts["products"], counts["bytes across"]) == (4, 0)


@pytest.mark.parametrize(
    "use", [lambda x: x.to_device("cuda"), tr.jit(lambda x: x.to_device("cuda") * 1)], ids=["eager", "jit"]
)
def test_borrowed_memory_may_be_reused_at_once(card, counts, use):
    batch = np.ones(1 << 15, np.float32)
    y = use(tr.asarray(batch, copy=False))
    batch[:] = 0
    assert y.numpy().all()


def test_large_temporaries_go_back_to_the_pool(monkeypatch):
    monkeypatch.setattr(executable, "LARGEST_IDLE_ARENA", 1 << 16)
    monkeypatch.setattr(executable, "_arenas", [])
    x = tr.ones((200, 200), device="cuda") + normal(200, 200)
    tr.eval(x @ x @ x)
    assert all(arena.nbytes <= 1 << 16 for arena in executable._arenas)


def test_ctrl_c_as_a_capture_begins_leaves_the_stream_usable(card, counts):
    def interrupted():
        del card.begin_capture
        card.begin_capture()
        raise KeyboardInterrupt

    x, square = tr.asarray(values := normal(7, 7), device="cuda"), tr.jit(lambda x: x @ x + 1)
    card.begin_capture = interrupted
    with pytest.raises(KeyboardInterrupt):
        [square(x) for _ in range(3)]
    assert_close(square(x).numpy(), values @ values + 1, atol=1e-5)


def test_an_assigned_array_crosses_once(counts):
    weight = tr.zeros((200, 200), device="cuda")
    weight[...] = np.ones((200, 200), np.float32)
    counts.clear()
    assert (weight @ weight)[0, 0].item() == 200 and counts["bytes up"] < 1000


def test_a_bad_index_is_reported_and_leaves_state_as_it_was():
    table, total = on("cuda", (normal(5, 3), np.zeros(3, np.float32)))

    @tr.jit
    def add(index):
        total[...] = total + table[index].sum(0)

    for _ in range(3):
        add(np.array([1, -1]))
    before = total.tolist()
    with pytest.raises(IndexError, match="index 5 is out of range for an axis of size 5"):
        add(np.array([1, 5]))
    assert total.tolist() == before
    add(np.array([0, 0]))
    assert_close(total.numpy(), np.float32(before) + 2 * table.numpy()[0])


def test_an_overwrite_reaches_a_slice_but_no_earlier_export_or_copy():
    x = tr.asarray(np.zeros(1 << 15, np.float32), device="cuda")
    exported = x.numpy()
    x += 1
    tr.eval(x)
    part, kept = x[8:], x[8:].copy()
    x += 1
    assert (x.numpy().min(), part.numpy().min()) == (2, 2)
    assert (exported.max(), kept.numpy().max()) == (0, 1)


def test_values_and_gradients_cross_between_devices(counts):
    x = tr.asarray([1.0, 2.0])
    x.requires_grad = True
    y = (x.to_device("cuda") ** 2).to_device("cpu")
    assert (y.device, counts["kernels"]) == ("cpu", 1)
    (y * x).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == ("cpu", [3, 12])


def test_a_jitted_function_may_move_tensors():
    weight = tr.asarray([2.0], device="cuda")
    there_and_back = tr.jit(lambda x: (x.to_device("cuda") * weight).to_device("cpu"))
    y = there_and_back(tr.ones(3))
    assert (y.device, (y + tr.ones(3)).tolist()) == ("cpu", [3, 3, 3])


@pytest.mark.parametrize(
    "mix",
    [
        lambda gpu: gpu + tr.ones(3),
        lambda gpu: tr.asarray([1.0, 2, 3]) @ gpu,
        lambda gpu: tr.concat([gpu, tr.arange(3.0)]),
        lambda gpu: nn.Linear(3, 2)(gpu),
        lambda gpu: nn.Linear(3, 2).cuda()(gpu.to_device("reference")),
        lambda gpu: tr.zeros(3).__setitem__(..., gpu),
        lambda gpu: tr.jit(tr.add)(gpu, tr.ones(3)),
    ],
)
def test_tensors_on_two_devices_are_refused(mix):
    with pytest.raises(tr.TreadleError, match=r"two devices.*'cuda'.*to_device"):
        mix(tr.ones(3, device="cuda"))


def test_numbers_arrays_and_draws_join_either_device():
    x = tr.ones(3, device="cuda") * 2 + np.ones(3, np.float32) + tr.random.uniform(shape=(3,)) * 0
    assert (x.device, x.tolist()) == ("cuda", [3, 3, 3])
    with tr.settings(device="cuda"):
        assert (tr.ones(2).device, tr.tril(tr.ones((2, 2), device="cpu")).device) == ("cuda", "cpu")


def test_a_host_call_gets_copies_and_its_result_returns():
    x = tr.asarray(values := normal(3, 4), device="cuda")
    y = tr.host_call(np.cumsum, (x * 2).T[::-1], shape=(12,), dtype="float32") + 1
    assert y.device == "cuda"
    assert_close(y.numpy(), np.cumsum((values * 2).T[::-1]) + 1)


def test_copies_pickles_and_files_hold_the_value(tmp_path):
    x = tr.asarray(values := normal(70, 80), device="cuda") + 0
    tr.save(tmp_path / "x.npy", x)
    twins = [copy.deepcopy(x), pickle.loads(pickle.dumps(x)), tr.load(tmp_path / "x.npy").to_device("cuda")]
    assert all(y.device == "cuda" and np.array_equal(y.numpy(), values) for y in twins)


def test_a_checkpoint_from_the_gpu_resumes_on_the_cpu(tmp_path):
    batch = MODELS["cnn"][1], LABELS
    model, optimizer, step = trainer("cnn", "cuda", momentum=0.9)
    step(*batch)
    tr.training.save_checkpoint(tmp_path / "state.safetensors", model=model, optimizer=optimizer)
    other, its_optimizer, its_step = trainer("cnn", "cpu", momentum=0.9)
    tr.training.load_checkpoint(tmp_path / "state.safetensors", model=other, optimizer=its_optimizer)
    assert_close(
        [step(*batch).item() for _ in range(2)], [its_step(*batch).item() for _ in range(2)], rtol=1e-4
    )


@pytest.fixture
def exported(tmp_path):
    model, x = trainer("cnn", "cuda")[0].eval(), MODELS["cnn"][1]
    tr.onnx.export(model, (x,), tmp_path / "model.onnx", input_names=["x"], output_names=["y"])
    return tmp_path / "model.onnx", x, model(x).numpy()


def test_threads_share_a_runner(exported):
    path, x, want = exported
    runner, results = tr.Runner(path, device="cuda"), []
    threads = [
        threading.Thread(target=lambda: results.extend(runner.run({"x": x})["y"] for _ in range(4)))
        for _ in range(4)
    ]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert_close(results, [want] * 16, atol=1e-5)
    assert {"blas", "window"} <= {step.kind for step in runner.profile({"x": x}) if step.seconds}


def test_a_loaded_model_trains_on_the_device(exported):
    path, x, want = exported
    module = tr.onnx.load(path).to("cuda")
    (y := module(x)).sum().backward()
    assert_close(y.numpy(), want, atol=1e-5)
    assert {parameter.grad.device for parameter in module.parameters()} == {"cuda"}


@pytest.mark.parametrize("hybrid", [False, True])
def test_mxnet_trains_in_a_gpu_context(card, hybrid):
    from treadle.compat import mxnet as mx

    def train(ctx):
        mx.random.seed(0)
        net = mx.gluon.nn.HybridSequential()
        net.add(mx.gluon.nn.Dense(5, "relu"), mx.gluon.nn.BatchNorm(), mx.gluon.nn.Dense(3))
        net.initialize(ctx=ctx)
        net.hybridize(hybrid)
        learner = mx.gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
        x, y = mx.nd.array(MODELS["mlp"][1]).as_in_context(ctx), mx.nd.array(LABELS, ctx)
        for _ in range(3):
            with mx.autograd.record():
                loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(net(x + mx.nd.ones((1,), ctx)), y)
            loss.backward()
            learner.step(8)
        assert loss.context == ctx
        net.collect_params().reset_ctx(mx.cpu())
        return loss.asnumpy(), net(x.copyto(mx.cpu())).asnumpy()

    want = train(mx.cpu())
    assert not card or not card.counts
    assert_close(train(mx.gpu()), want, rtol=1e-4, atol=1e-6)
    assert (not card or card.counts["products"]) and mx.context.num_gpus() == 1
    with pytest.raises(mx.MXNetError, match="two devices"):
        mx.nd.ones(2) + mx.nd.ones(2, mx.gpu())
    with pytest.raises(mx.MXNetError, match=r"gpu\(1\)"):
        mx.nd.ones(2, mx.gpu(1))


def test_caffe2_runs_a_net_with_the_cuda_option(card):
    from treadle.compat.caffe2.proto import caffe2_pb2
    from treadle.compat.caffe2.python import core, workspace

    x, w, b = normal(4, 3), normal(5, 3), normal(5)
    with workspace.WorkspaceGuard("cuda"), core.DeviceScope(core.DeviceOption(caffe2_pb2.CUDA, 0)):
        for name, value in {"x": x, "w": w, "b": b}.items():
            workspace.FeedBlob(name, value)
        net = core.Net("net")
        net.FC(["x", "w", "b"], "hidden").Relu([], "y")
        workspace.CreateNet(net)
        for products, run in enumerate((workspace.RunNetOnce, workspace.RunNet), 1):
            run(net)
            assert_close(workspace.FetchBlob("y"), np.maximum(x @ w.T + b, 0), atol=1e-6)
            assert not card or card.counts["products"] == products


def test_too_large_a_value_is_an_error():
    with pytest.raises(MemoryError, match="on the GPU") as caught:
        tr.eval(tr.ones(1 << 42, device="cuda") + 1)
    assert isinstance(caught.value, tr.TreadleError)


USES = [
    lambda: tr.ones(2, device="cuda"),
    lambda: tr.ones(2).to_device("cuda"),
    lambda: nn.Linear(2, 2).to("cuda"),
    tr.settings(device="cuda")(lambda: tr.asarray([1.0])),
]


def no_driver():
    raise emulator.Failure("cudaErrorInsufficientDriver")


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("packages", "message"),
    [
        ({"cupy": None}, "needs CuPy"),
        (
            emulator.packages(emulator.Card(), getDeviceCount=no_driver),
            "needs an NVIDIA GPU.*InsufficientDriver",
        ),
    ],
)
def test_an_absent_device_is_a_plain_error(use, packages, message, monkeypatch):
    monkeypatch.setattr(driver, "_driver", None)
    for name, package in packages.items():
        monkeypatch.setitem(sys.modules, name, package)
    with pytest.raises(tr.TreadleError, match=message):
        use()
    assert tr.__array_namespace_info__().devices() == tr.testing.available_devices() == ["cpu", "reference"]


def test_an_array_cannot_go_to_the_card_without_a_copy(card):
    with pytest.raises(ValueError, match="needs a copy"):
        tr.asarray(np.ones(3, np.float32), device="cuda", copy=False)
