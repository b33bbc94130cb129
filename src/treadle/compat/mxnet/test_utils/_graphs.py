"""Checking a graph's values and gradients. Each group of arrays is a list, or a dict by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentError, Array
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet import symbol
from treadle.compat.mxnet.context import current_context
from treadle.compat.mxnet.executor import Executor
from treadle.compat.mxnet.symbol import Symbol
from treadle.compat.mxnet.test_utils._values import assert_almost_equal, default_numeric_eps, get_tolerance


def _named(given: Any, names: Sequence[str]) -> dict[str, Any]:
    return dict(given if isinstance(given, Mapping) else zip(names, given or (), strict=False))


def _arrays(given: Any, names: Sequence[str], ctx: Any, dtype: Any) -> dict[str, nd.NDArray]:
    """A `dtype` of "asnumpy" keeps each array's own."""
    return {
        name: x if isinstance(x, nd.NDArray) else nd.array(x, ctx, x.dtype if dtype == "asnumpy" else dtype)
        for name, x in _named(given, names).items()
    }


def _bound(
    sym: Symbol, location: Any, aux_states: Any, requests: Mapping[str, str], ctx: Any, dtype: Any
) -> tuple[Executor, dict[str, Array]]:
    """An executor, and the noise with which its gradients start."""
    arguments = _arrays(location, sym.list_arguments(), ctx, dtype)
    if arguments.keys() != set(sym.list_arguments()):
        raise ArgumentError(f"location has {list(arguments)}, but the arguments are {sym.list_arguments()}")
    noise = {
        name: np.random.normal(0, 0.01, arguments[name].shape).astype(arguments[name].dtype)
        for name in requests
    }
    states = _arrays(aux_states, sym.list_auxiliary_states(), ctx, dtype)
    gradients = _arrays(noise, [], ctx, "asnumpy")
    return sym.bind(ctx or current_context(), arguments, gradients, requests, states), noise


def _check_gradient(
    name: str, want: Any, executor: Executor, noise: Array, request: str, **options: Any
) -> None:
    got = executor.grad_dict[name].asnumpy()
    want, got = (noise, got) if request == "null" else (want, got - noise if request == "add" else got)
    assert_almost_equal(want, got, names=(f"EXPECTED_{name}", f"BACKWARD_{name}"), **options)


def simple_forward(sym: Symbol, ctx: Any = None, is_train: bool = False, **inputs: Any) -> Any:
    outputs = [x.asnumpy() for x in _bound(sym, inputs, None, {}, ctx, np.float32)[0].forward(is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def check_symbolic_forward(
    sym: Symbol,
    location: Any,
    expected: Any,
    rtol: Any = None,
    atol: Any = None,
    aux_states: Any = None,
    ctx: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[nd.NDArray]:
    outputs, names = _bound(sym, location, aux_states, {}, ctx, dtype)[0].forward(), sym.list_outputs()
    wanted = [expected[name] for name in names] if isinstance(expected, Mapping) else expected
    for name, want, got in zip(names, wanted, outputs, strict=False):
        assert_almost_equal(want, got, rtol, atol, (f"EXPECTED_{name}", f"FORWARD_{name}"), equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Symbol,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: Any = None,
    atol: Any = None,
    aux_states: Any = None,
    grad_req: Any = "write",
    ctx: Any = None,
    grad_stypes: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, nd.NDArray]:
    names = sym.list_arguments()
    wanted, requests = (
        _named(expected, names),
        _named([grad_req] * len(names) if isinstance(grad_req, str) else grad_req, names),
    )
    executor, noise = _bound(sym, location, aux_states, {x: requests[x] for x in wanted}, ctx, dtype)
    executor.forward(is_train=True)
    seeds = _arrays(out_grads, sym.list_outputs(), ctx, dtype)
    executor.backward(seeds if isinstance(out_grads, Mapping) else list(seeds.values()))
    for name, want in wanted.items():
        _check_gradient(
            name, want, executor, noise[name], requests[name], rtol=rtol, atol=atol, equal_nan=equal_nan
        )
    return {name: executor.grad_dict[name] for name in wanted}


def numeric_grad(
    executor: Executor,
    location: Mapping[str, Array],
    aux_states: Mapping[str, Array] | None = None,
    eps: float = 1e-4,
    use_forward_train: bool = True,
    dtype: Any = np.float32,
) -> dict[str, Array]:
    """Central differences of the sum of the first output."""

    def output(name: str, value: Array, index: Any, step: float) -> Array:
        moved = value.copy()
        moved[index] += step
        executor.copy_params_from({name: moved}, aux_states)
        return executor.forward(use_forward_train)[0].asnumpy()

    executor.copy_params_from(location)
    gradients = {name: np.zeros(value.shape, dtype) for name, value in location.items()}
    for name, value in location.items():
        for index in np.ndindex(value.shape) if value.dtype.kind == "f" else ():
            above, below = (output(name, value, index, step) for step in (eps / 2, -eps / 2))
            gradients[name][index] = (above - below).sum() / eps
        executor.copy_params_from({name: value})
    return gradients


def check_numeric_gradient(
    sym: Symbol,
    location: Any,
    aux_states: Any = None,
    numeric_eps: Any = None,
    rtol: Any = None,
    atol: Any = None,
    grad_nodes: Any = None,
    use_forward_train: bool = True,
    ctx: Any = None,
    grad_stype_dict: Any = None,
    dtype: Any = np.float32,
) -> None:
    """Compare the gradient of a random weighting of the output with finite differences."""
    arguments = _arrays(location, sym.list_arguments(), ctx, dtype)
    chosen = sym.list_arguments() if grad_nodes is None else grad_nodes
    requests = chosen if isinstance(chosen, Mapping) else dict.fromkeys(chosen, "write")
    shape = sym.infer_shape(**{name: x.shape for name, x in arguments.items()})[1][0]
    loss = symbol.make_loss(sym * symbol.var("__weighting"))
    weighting = {"__weighting": np.asarray(np.random.rand(*shape) + 0.1)}
    executor, noise = _bound(loss, arguments | weighting, aux_states, requests, ctx, dtype)
    values, states = (
        {x: arguments[x].asnumpy() for x in requests},
        {k: x.asnumpy() for k, x in executor.aux_dict.items()},
    )
    eps = get_tolerance(executor.forward(is_train=True)[0], numeric_eps, default_numeric_eps())
    executor.backward()
    for name, want in numeric_grad(executor, values, states, eps, use_forward_train, dtype).items():
        _check_gradient(name, want, executor, noise[name], requests[name], rtol=rtol, atol=atol)


def check_consistency(
    sym: Any,
    ctx_list: Sequence[Mapping[str, Any]],
    scale: float = 1.0,
    grad_req: Any = "write",
    arg_params: Mapping[str, Any] | None = None,
    aux_params: Mapping[str, Any] | None = None,
    rtol: Any = None,
    atol: Any = None,
    raise_on_err: bool = True,
    ground_truth: Mapping[str, Any] | None = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: Any = np.float64,
) -> Mapping[str, Any]:
    """Bind with each set of options, and compare outputs and gradients with the most precise executor's."""
    graphs = [sym] * len(ctx_list) if isinstance(sym, Symbol) else sym
    executors = [
        x.simple_bind(grad_req=grad_req, **options) for x, options in zip(graphs, ctx_list, strict=True)
    ]

    def draw(shape: Any) -> Any:
        unit = np.random.uniform(-0.92, 0.92, shape) if use_uniform else np.random.normal(size=shape)
        return (unit * scale).astype(rand_type)

    values = {name: draw(x.shape) for name, x in executors[0].arg_dict.items()}
    values |= {**(arg_params or {}), **(aux_params or {})}
    for executor in executors:
        for name, x in (executor.arg_dict | executor.aux_dict).items():
            x[:] = values.get(name, 0)
    *_, best = ranked = sorted(executors, key=lambda x: np.dtype(x.outputs[0].dtype).itemsize)
    truth = ground_truth or best.output_dict | best.grad_dict
    for trains in (False, True)[: 1 + (grad_req != "null")]:
        for executor in executors:
            executor.forward(trains)
        for executor in executors if trains else ():
            executor.backward(ranked[0].outputs)
        for executor in executors:
            named = [*zip(best.output_dict, executor.outputs, strict=True), *executor.grad_dict.items()]
            for name, x in named[: None if trains else len(best.outputs)]:
                try:
                    if x is not None:
                        assert_almost_equal(x, truth[name], rtol, atol, (name, "the truth"), equal_nan)
                except AssertionError as error:
                    if raise_on_err:
                        raise
                    print(error)
    return truth
