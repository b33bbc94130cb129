import numpy as np
import pytest

import treadle as tr
from treadle import nn, optim
from treadle.data import DataLoader
from treadle.optim.lr_scheduler import StepLR
from treadle.training import History, fit

X = np.random.default_rng(0).standard_normal((20, 2), np.float32)
Y = X @ np.float32([[2], [-1]])


def train(model, data, lr=0.2, **options):
    return fit(model, optim.SGD(model.parameters(), lr=lr), nn.MSELoss(), data, **options)


def test_it_learns_and_reports_each_epoch(capsys):
    model, data = nn.Linear(2, 1), DataLoader((X, Y), 8, shuffle=True, seed=0)
    history = train(model, data, epochs=15, validation=[(X, Y)], metrics={"error": nn.L1Loss()})
    np.testing.assert_allclose(model.weight.numpy(), [[2, -1]], atol=1e-2)
    assert list(history) == ["loss", "error", "validation_loss", "validation_error"]
    assert all(len(values) == 15 and values[-1] < values[0] / 10 for values in history.values())
    assert f"epoch 15/15  loss {history['loss'][-1]:.4f}" in capsys.readouterr().out


def test_means_are_over_examples_not_batches(capsys):
    model = nn.Linear(2, 1)
    history = train(model, DataLoader((X, Y), 8), lr=0, progress=False, metrics={"up": lambda x, y: y > 0})
    assert history["loss"] == pytest.approx([nn.functional.mse_loss(model(X), Y).item()])
    assert history["up"] == pytest.approx([(Y > 0).mean()])
    assert not capsys.readouterr().out


@pytest.mark.parametrize("training", [True, False])
def test_validation_is_in_evaluation_mode_and_modes_are_restored(training):
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1)).train(training)
    train(model, [(X, Y)], epochs=2, validation=[(X, Y)])
    assert (model[0].num_batches_tracked.item(), model[0].training) == (2, training)


def test_a_layer_frozen_by_eval_stays_frozen():
    model = nn.Sequential(nn.BatchNorm1d(2).eval(), nn.Linear(2, 1))
    train(model, [(X, Y)], epochs=2, validation=[(X, Y)])
    assert model[0].num_batches_tracked.item() == 0


def test_a_loss_that_is_not_finite_stops_before_it_does_harm():
    def made():
        tr.random.seed(0)
        return nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))

    stopped, clean = made(), made()
    with pytest.raises(tr.TreadleError, match="nan at step 3"):
        train(stopped, [(X, Y), (X, Y), (X * np.nan, Y)])
    train(clean, [(X, Y), (X, Y)])
    for name, x in clean.state_dict().items():
        np.testing.assert_array_equal(stopped.state_dict()[name], x)


def test_a_checkpoint_lets_a_later_call_add_epochs(tmp_path):
    def run(epochs, name):
        tr.random.seed(0)
        return train(nn.Linear(2, 1), [(X, Y)], epochs=epochs, checkpoint=tmp_path / name)

    run(2, "twice")
    assert run(4, "twice") == run(4, "once")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([X], {}, "must be a tuple"),
        (iter([(X, Y)]), {"epochs": 2}, "data gave no batches"),
        ([(X, Y)], {"checkpoint_every": 2}, "needs a checkpoint"),
        ([(X, Y)], {"epochs": 1.5}, "epochs must be an integer"),
        ([(X, Y)], {"checkpoint_every": "2"}, "checkpoint_every must be an integer"),
        ([(X, Y)], {"scheduler": StepLR(optim.SGD([nn.Parameter(X)]), 1)}, "for another optimizer"),
        ([(X, Y)], {"metrics": ["accuracy"]}, "metrics must be a dict"),
        ([(X, Y)], {"metrics": {"error": nn.L1Loss}}, "error must be a function"),
        (iter(()), {"checkpoint": "no such folder/run"}, "folder, no such folder, does not exist"),
    ],
)
def test_bad_arguments_are_named(data, options, message):
    with pytest.raises(tr.TreadleError, match=message):
        train(nn.Linear(2, 1), data, **options)


def test_the_optimizer_of_another_model_is_refused():
    optimizer = optim.SGD(nn.Linear(2, 1).parameters())
    with pytest.raises(RuntimeError, match="another model"):
        fit(nn.Linear(2, 1), optimizer, nn.MSELoss(), [(X, Y)])


def test_a_history_plots_each_measure(tmp_path):
    history = History(loss=[2, 1], error=[4, 3], validation_loss=[3, 2])
    figure = history.plot(tmp_path / "plot.png")
    assert [(axes.get_title(), len(axes.lines)) for axes in figure.axes] == [("loss", 2), ("error", 1)]
    assert (tmp_path / "plot.png").read_bytes()[:4] == history._repr_png_()[:4] == b"\x89PNG"


class Peak(nn.Module):
    """Its buffer can overflow while its result stays finite."""

    def __init__(self):
        super().__init__()
        self.register_buffer("peak", tr.zeros(()))
        self.register_buffer("mask", tr.asarray([0, -np.inf, np.nan]))

    def forward(self, x):
        self.peak[...] = (x * x).max().detach()
        self.mask[0] = 1
        return tr.tanh(x)


def scaled_by_target(output, target):
    return (output * target).mean()


@pytest.mark.parametrize(
    ("kind", "lr", "bad", "culprit"),
    [
        (optim.SGD, 1e15, (X, Y * 1e30), "'1.weight'"),
        (optim.Adam, 0.1, (X, Y * 1e30), "the optimizer's 'exp_avg_sq' for '1.weight'"),
        (optim.Adam, 0.1, (X * 1e30, Y), "'0.peak'"),
    ],
)
@pytest.mark.parametrize("good_steps", [0, 2])
def test_an_update_that_is_not_finite_is_neither_applied_nor_saved(
    kind, lr, bad, culprit, good_steps, tmp_path
):
    model, path = nn.Sequential(Peak(), nn.Linear(2, 1)), tmp_path / "run"
    optimizer = kind(model.parameters(), lr=lr)

    def state():
        tensors = [*model.state_dict().values(), *(x for s in optimizer.state.values() for x in s.values())]
        return [x.numpy().tobytes() for x in tensors], path.exists() and path.read_bytes()

    fit(model, optimizer, scaled_by_target, [(X, Y * 1e-15)], epochs=good_steps, checkpoint=path)
    before = state()
    with pytest.raises(tr.TreadleError, match=f"{culprit} would not be finite at step {good_steps + 1}"):
        fit(model, optimizer, scaled_by_target, [bad], epochs=3, checkpoint=path)
    assert state() == before


def test_a_users_optimizer_may_count_in_python():
    class Counting(optim.Optimizer):
        count = 0

        @tr.no_grad()
        def step(self):
            self.count += 1
            self.param_groups[0]["params"][0][...] = self.count

    model = nn.Linear(2, 1)
    fit(model, Counting([model.bias], {}), nn.MSELoss(), [(X, Y)] * 5)
    assert model.bias.item() == 5


def test_a_plateau_is_judged_once_an_epoch_by_the_validation_loss():
    model = nn.Linear(2, 1)
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    plateau = optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    options = {"epochs": 3, "validation": [(X, -Y)], "scheduler": plateau, "progress": False}
    fit(model, optimizer, nn.MSELoss(), DataLoader((X, Y), 8), **options)
    assert optimizer.param_groups[0]["lr"] == 0.025


def test_lbfgs_is_given_its_closure():
    model = nn.Linear(2, 1)
    fit(model, optim.LBFGS(model.parameters()), nn.MSELoss(), [(X, Y)], progress=False)
    np.testing.assert_allclose(model.weight.numpy(), [[2, -1]], atol=1e-3)
