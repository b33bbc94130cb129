"""A function against itself on other devices, and against NumPy or PyTorch."""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

import treadle as tr
from treadle import _settings
from treadle._backends import is_available
from treadle._errors import ArgumentError, DeviceError
from treadle._graph.dtypes import bfloat16, real_of
from treadle._storage import Array
from treadle._tensor import trees
from treadle.testing._calls import Call, cotangents_for, floats, require_results, weighted
from treadle.testing._close import TOLERANCES, DTypeRule, assert_close, to_numpy
from treadle.testing._gradients import ATOL, RTOL, Differences
from treadle.testing._grids import Paired, wanted_devices


def available_devices() -> list[str]:
    """The devices that checks run on."""
    return list(filter(is_available, wanted_devices(_settings.DEVICES, cpu_only=None)))


def check_devices(
    function: Callable[..., Any],
    *inputs: Any,
    devices: Sequence[str] | None = None,
    gradients: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Require `function(*inputs)`, and its gradients if asked, to agree on all devices."""
    __tracebackhide__ = True
    names = dict.fromkeys(map(_settings.parse_device, available_devices() if devices is None else devices))
    if len(names) < 2:
        raise DeviceError(f"check_devices: needs two devices to compare, but has only {list(names)}")
    call = Call(function, inputs)

    def run(device: str) -> Any:
        with tr.settings(device=device, compile="always"):
            values = call.values(call.variables)
            require_results("check_devices", values)
            cotangents = cotangents_for(values) if gradients and call.variables else []
            return values, call.gradients(call.variables, cotangents) if cotangents else []

    oracle, *others = sorted(names, key=lambda device: device != "reference")
    with call.noted(f"check_devices, on {oracle}"):
        expected = run(oracle)
    for device in others:
        with call.noted(f"check_devices, on {device} against {oracle}"):
            actual = run(device)
            assert_close(actual[0], expected[0], rtol=rtol, atol=atol)
            _compare_gradients(call, actual[1], expected[1], rtol, atol)


def check_reference(
    function: Callable[..., Any],
    reference: Callable[..., Any],
    *inputs: Any,
    kwargs: Mapping[str, Any] | Paired | None = None,
    framework: Literal["numpy", "torch"] = "numpy",
    gradients: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    check_dtype: DTypeRule = True,
) -> None:
    """Require `function` on tensors to agree with `reference` on NumPy arrays or PyTorch tensors.

    The reference's gradients come from PyTorch's autograd, or for NumPy, from central differences in float64.
    Any input or keyword argument may be `Paired`.
    """
    __tracebackhide__ = True
    if framework not in ("numpy", "torch"):
        raise ArgumentError(f"check_reference: framework must be 'numpy' or 'torch', not {framework!r}")
    call = _side("ours", function, inputs, kwargs, tr.asarray)
    oracle = _side("reference", reference, inputs, kwargs, _to_torch if framework == "torch" else np.array)
    with call.noted("check_reference"):
        expected, actual = oracle.values(oracle.variables), call.values(call.variables)
        require_results("check_reference", actual)
        assert_close(actual, expected, rtol=rtol, atol=atol, check_dtype=check_dtype)
        cotangents = cotangents_for(actual)
        if not (gradients and call.variables and cotangents):
            return
        if [x.shape for x in call.variables] != [x.shape for x in oracle.variables]:
            raise ArgumentError("check_reference: paired float arrays differ in shape; pass gradients=False")
        found = call.gradients(call.variables, cotangents)
        if framework == "torch":
            _compare_gradients(call, found, _torch_gradients(oracle, cotangents), rtol, atol)
        else:
            defaults = max((RTOL, ATOL), *[TOLERANCES[real_of(x.dtype)] for x in (*found, *cotangents)])
            # Differences have an error of their own, however exact the values are asked to be.
            differences = Differences(rtol=max(rtol or 0, defaults[0]), atol=max(atol or 0, defaults[1]))
            differences.compare(oracle, cotangents, found)


def _side(
    side: str, function: Callable[..., Any], inputs: Any, kwargs: Any, adopt: Callable[[Array], Any]
) -> Call:
    inputs, kwargs = trees.map_leaves(
        lambda x: getattr(x, side) if isinstance(x, Paired) else x, (inputs, kwargs or {})
    )
    return Call(functools.partial(function, **kwargs), inputs, adopt)


def _compare_gradients(
    call: Call, actual: Sequence[Array], expected: Sequence[Array], rtol: float | None, atol: float | None
) -> None:
    __tracebackhide__ = True
    for name, got, want in zip(call.names, actual, expected, strict=False):
        assert_close(got, want, rtol=rtol, atol=atol, name=f"the gradient of {name}")


def _to_torch(x: Array) -> Any:
    torch = importlib.import_module("torch")
    if x.dtype == bfloat16:
        return torch.from_numpy(x.astype(np.float32, order="C")).bfloat16()
    return torch.from_numpy(np.array(x, order="C"))


def _torch_gradients(oracle: Call, cotangents: Sequence[Array]) -> list[Array]:
    torch = importlib.import_module("torch")
    leaves = [_to_torch(x).requires_grad_() for x in oracle.variables]
    results = floats(oracle([x.clone() for x in leaves]))  # a leaf could not be written to
    loss = weighted(results, list(map(_to_torch, cotangents)))
    if not getattr(loss, "requires_grad", False):
        return [np.zeros_like(x) for x in oracle.variables]
    return [to_numpy(g) for g in torch.autograd.grad(loss, leaves, materialize_grads=True)]
