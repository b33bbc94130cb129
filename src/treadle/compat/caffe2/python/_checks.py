"""The device, gradient and reference checks of an operator."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import treadle as tr
from treadle.compat._engine import ArgumentError, Array
from treadle.compat.caffe2._backward import Gradient, GradientSlice
from treadle.compat.caffe2._errors import EnforceError
from treadle.compat.caffe2._workspace import Workspace
from treadle.compat.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from treadle.compat.caffe2.python import core, test_util
from treadle.testing import assert_close

_PROBED_AT_EACH_END = 3
Devices = Mapping[str, DeviceOption] | None


@contextmanager
def _scratch(op: OperatorDef, inputs: Sequence[Any]) -> Iterator[Workspace]:
    """A workspace in which `op` has run. Even the smallest work goes to the kernels."""
    if len(inputs) < len(op.input):
        raise ArgumentError(f"{op.type} names {len(op.input)} inputs, but {len(inputs)} were given")
    space = Workspace()
    for name, value in zip(op.input, inputs, strict=False):  # any others are for the reference
        space.feed_blob(name, value)
    with tr.settings(compile="always"):
        space.run(op)
        yield space


def outputs_of(op: OperatorDef, inputs: Sequence[Any]) -> list[Array]:
    with _scratch(op, inputs) as space:
        return [space.fetch_blob(name) for name in op.output]


def placed(op: OperatorDef, device_option: DeviceOption) -> OperatorDef:
    copy = OperatorDef()
    copy.CopyFrom(op)
    copy.device_option.CopyFrom(device_option)
    if op.device_option.HasField("random_seed"):
        copy.device_option.random_seed = op.device_option.random_seed
    return copy


def _gradients(
    space: Workspace, op: OperatorDef, seeded: Sequence[int], operators: Sequence[OperatorDef] | None = None
) -> list[Any]:
    """The gradient of each input, when the `seeded` outputs are their own gradients."""
    seeds = [f"{name}_grad" if n in seeded else None for n, name in enumerate(op.output)]
    for name, seed in zip(op.output, seeds, strict=True):
        if seed:
            space.feed_blob(seed, space.fetch_blob(name))
    ours, blobs = core.GradientRegistry.GetGradientForOp(op, seeds)
    for step in ours if operators is None else operators:
        space.run(placed(step, op.device_option))

    def fetch(blob: Gradient) -> Any:
        return space.fetch_blob(blob) if isinstance(blob, str) else GradientSlice(*map(fetch, blob))

    return [blob and fetch(blob) for blob in blobs]


def _dense(gradient: Any, shape: tuple[int, ...]) -> Any:
    if not isinstance(gradient, GradientSlice):
        return gradient
    rows = np.reshape(gradient.values, (np.size(gradient.indices), *shape[1:]))
    return tr.scatter_add(tr.zeros(shape, dtype=rows.dtype), np.ravel(gradient.indices), rows).numpy()


def require_close(actual: Array, expected: Any, rtol: float, atol: float, name: str) -> None:
    """As Caffe2 compares: any dtype will do, and a reference may give one element in any shape."""
    __tracebackhide__ = True
    expected = np.asarray(expected)
    if expected.size == 1 == actual.size:
        expected = expected.reshape(actual.shape)
    elif not expected.ndim:
        expected = np.broadcast_to(expected, actual.shape)
    assert_close(actual, expected, rtol=rtol, atol=atol, check_dtype=False, name=name)


class HypothesisTestCase(test_util.TestCase):
    """Each check works in a scratch workspace, and changes neither the operator nor the inputs.

    All devices share one memory, so `input_device_options` has nothing to choose. Shapes are inferred
    whenever an operator runs, so `ensure_outputs_are_inferred` always holds.
    """

    def assertDeviceChecks(
        self,
        device_options: Sequence[DeviceOption],
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: Sequence[int],
        input_device_options: Devices = None,
        threshold: float = 0.01,
    ) -> None:
        """Require the listed outputs on each device to match those on the first."""
        __tracebackhide__ = True
        first, *others = [outputs_of(placed(op, option), inputs) for option in device_options]
        for device, results in enumerate(others, 1):
            for n in outputs_to_check:
                name = f"{op.output[n]} on device {device}, against device 0"
                assert_close(results[n], first[n], rtol=threshold, atol=threshold, name=name)

    def assertGradientChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: int,
        outputs_with_grads: Sequence[int],
        grad_ops: Sequence[OperatorDef] | None = None,
        threshold: float = 0.005,
        stepsize: float = 0.05,
        input_device_options: Devices = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> None:
        """Compare the gradient of the *input* numbered `outputs_to_check` with central differences.

        The loss is half the sum of the squares of `outputs_with_grads`.
        """
        __tracebackhide__ = True
        op, number = placed(op, device_option), outputs_to_check
        x, name = np.asarray(inputs[number]), f"the gradient of {op.input[number]}"
        with _scratch(op, inputs) as space:
            gradient = _dense(_gradients(space, op, outputs_with_grads, grad_ops)[number], x.shape)
        self.assertIsNotNone(gradient, f"{op.type} does not give {name}")
        self.assertEqual(gradient.shape, x.shape, f"{name} has the wrong shape")

        def loss(position: int, step: float) -> float:
            nudged = x.copy()
            nudged.flat[position] += step
            results = outputs_of(op, [nudged if n == number else given for n, given in enumerate(inputs)])
            return sum(float(np.square(results[n], dtype=np.float64).sum()) for n in outputs_with_grads) / 2

        reach = x.size if os.environ.get("CAFFE2_FULL_GRAD_CHECK") == "1" else _PROBED_AT_EACH_END
        estimate = np.array(gradient, np.float64)
        for position in {*range(x.size)[:reach], *range(x.size)[::-1][:reach]}:
            estimate.flat[position] = (loss(position, stepsize) - loss(position, -stepsize)) / (2 * stepsize)
        assert_close(
            gradient, estimate, rtol=threshold, atol=threshold, equal_nan=False, check_dtype=False, name=name
        )

    def assertReferenceChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        reference: Callable[..., Sequence[Any]],
        input_device_options: Devices = None,
        threshold: float = 1e-4,
        output_to_grad: str | None = None,
        grad_reference: Callable[..., Sequence[Any]] | None = None,
        atol: float | None = None,
        outputs_to_check: Sequence[int] | None = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> list[Array]:
        """Compare the outputs with `reference(*inputs)`, and return them.

        With `grad_reference`, the output named `output_to_grad` is fed back as its own gradient.
        """
        __tracebackhide__ = True
        op, atol = placed(op, device_option), threshold if atol is None else atol
        with _scratch(op, inputs) as space:
            expected = reference(*inputs)
            if not isinstance(expected, list | tuple):
                raise EnforceError(
                    f"the reference must return a list or tuple, not {type(expected).__name__}"
                )
            if not outputs_to_check:
                self.assertEqual(len(expected), len(op.output), "the reference must give every output")
            names = [op.output[n] for n in outputs_to_check or range(len(op.output))]
            outputs = [space.fetch_blob(name) for name in names]
            for name, actual, wanted in zip(names, outputs, expected, strict=False):
                require_close(actual, wanted, threshold, atol, name)
            if grad_reference is not None:
                self.assertIn(output_to_grad, op.output, "grad_reference needs output_to_grad")
                wanted = grad_reference(space.fetch_blob(output_to_grad), expected, inputs)
                self.assertEqual(len(wanted), len(inputs), "grad_reference must give one entry per input")
                found = _gradients(space, op, [list(op.output).index(output_to_grad)])
                for blob, x, actual, entry in zip(op.input, inputs, found, wanted, strict=False):
                    self._compare_gradient(f"the gradient of {blob}", np.shape(x), actual, entry, threshold)
        return outputs

    def _compare_gradient(
        self, name: str, shape: tuple[int, ...], actual: Any, expected: Any, threshold: float
    ) -> None:
        __tracebackhide__ = True
        self.assertEqual(actual is None, expected is None, f"only one side has {name}")
        if isinstance(expected, tuple | list) and isinstance(actual, GradientSlice):
            expected = _dense(GradientSlice(indices=expected[1], values=expected[0]), shape)
        if expected is not None:
            require_close(_dense(actual, shape), expected, threshold, threshold, name)

    def assertValidationChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        validator: Callable[..., Any],
        input_device_options: Devices = None,
        as_kwargs: bool = True,
    ) -> None:
        outputs = outputs_of(placed(op, device_option), inputs)
        named = dict(zip([*op.input, *op.output], [*inputs, *outputs], strict=True))
        validator(**named if as_kwargs else {"inputs": inputs, "outputs": outputs})

    def assertRunOpRaises(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        input_device_options: Devices = None,
        exception: type[BaseException] | tuple[type[BaseException], ...] = (Exception,),
        regexp: str | None = None,
    ) -> None:
        with self.assertRaises(exception) if regexp is None else self.assertRaisesRegex(exception, regexp):
            outputs_of(placed(op, device_option), inputs)
