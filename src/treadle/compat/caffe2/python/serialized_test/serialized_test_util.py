"""Operator tests whose reference checks are also compared with a stored run.

An archive, `<test file>.<test name>.zip`, holds `op.pb`, `inout.npz` and `grad_<i>.pb`. Its arrays are plain:
those that Caffe2 wrote are pickled, and are never loaded.
"""

import argparse
import functools
import inspect
import io
import sys
import unittest
import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import hypothesis
import numpy as np
from google.protobuf.message import DecodeError

from treadle import FormatError
from treadle.compat._engine import Array, replacing
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from treadle.compat.caffe2.python import core
from treadle.compat.caffe2.python._checks import outputs_of, placed, require_close
from treadle.compat.caffe2.python.hypothesis_test_util import HypothesisTestCase

__all__ = ["SerializedTestCase", "given", "testWithArgs"]

_options = argparse.Namespace(write=False, output=None, disable=False)


def given(*strategies: Any, **named: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Run a test twice on one fixed example: first with its archive, then without."""

    def decorate(test: Callable[..., None]) -> Callable[..., None]:
        def one_example(seed: int) -> Any:
            @functools.wraps(test, updated=())  # so that the test's own settings stay behind
            def copy(*args: Any, **kwargs: Any) -> None:
                test(*args, **kwargs)

            once = hypothesis.settings(max_examples=1, deadline=None)  # a first run compiles kernels
            drawing: Any = hypothesis.given(*strategies, **named)
            return hypothesis.seed(seed)(once(drawing(copy)))

        first, second = one_example(0), one_example(1)

        def run(self: SerializedTestCase) -> None:
            self.should_serialize = True
            try:
                first(self)
            finally:
                self.should_serialize = False
            second(self)

        run.__name__, run.__doc__ = test.__name__, test.__doc__
        return run

    return decorate


def _gradient_operators(op: OperatorDef) -> list[OperatorDef]:
    return core.GradientRegistry.GetGradientForOp(op, [f"{name}_grad" for name in op.output])[0]


def _canonical(op: OperatorDef) -> OperatorDef:
    copy = placed(op, DeviceOption())
    copy.arg.sort(key=lambda argument: argument.name)
    return copy


def _write(path: Path, op: OperatorDef, inputs: Sequence[Array]) -> None:
    arrays: dict[str, Any] = {f"input_{n}": x for n, x in enumerate(inputs)}
    arrays |= {f"output_{n}": y for n, y in enumerate(outputs_of(op, inputs))}
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("op.pb", op.SerializeToString())
        with archive.open("inout.npz", "w") as file:
            np.savez(file, **arrays)
        for n, step in enumerate(_gradient_operators(op)):
            archive.writestr(f"grad_{n}.pb", step.SerializeToString())


def _read(path: Path) -> tuple[OperatorDef, list[Array], list[Array], list[OperatorDef]] | None:
    """The operator, its inputs and outputs, and its gradient operators. None for one of Caffe2's archives."""
    try:
        with zipfile.ZipFile(path) as archive:
            op = OperatorDef.FromString(archive.read("op.pb"))
            arrays = np.load(io.BytesIO(archive.read("inout.npz")))
            if "inputs" in arrays.files:
                return None
            count = sum(name.startswith("grad_") for name in archive.namelist())
            return (
                op,
                [arrays[f"input_{n}"] for n in range(len(op.input))],
                [arrays[f"output_{n}"] for n in range(len(op.output))],
                [OperatorDef.FromString(archive.read(f"grad_{n}.pb")) for n in range(count)],
            )
    except (zipfile.BadZipFile, DecodeError, KeyError, ValueError, EOFError) as error:
        raise FormatError(f"{path} is not a whole test archive ({error}); write it again with -G") from None


class SerializedTestCase(HypothesisTestCase):
    should_serialize = False

    def _archive(self) -> Path:
        source = Path(inspect.getfile(type(self)))
        folder = Path(_options.output or source.parent / "data") / "operator_test"
        return folder / f"{source.stem}.{self.id().rpartition('.')[2]}.zip"

    def assertReferenceChecks(
        self, device_option: DeviceOption, op: OperatorDef, inputs: Sequence[Any], *args: Any, **kwargs: Any
    ) -> list[Array]:
        __tracebackhide__ = True
        check = super().assertReferenceChecks
        outputs = check(device_option, op, inputs, *args, **kwargs)
        if self.should_serialize and _options.write:
            _write(self._archive(), placed(op, device_option), inputs)
        elif self.should_serialize and not _options.disable and self._archive().exists():
            call = inspect.signature(check).bind(device_option, op, inputs, *args, **kwargs)
            call.apply_defaults()
            rtol, atol = call.arguments["threshold"], call.arguments["atol"]
            self._compare(self._archive(), rtol, rtol if atol is None else atol)
        return outputs

    vars(assertReferenceChecks)["__signature__"] = inspect.signature(HypothesisTestCase.assertReferenceChecks)

    def _compare(self, path: Path, rtol: float, atol: float) -> None:
        __tracebackhide__ = True
        if (stored := _read(path)) is None:
            warnings.warn(
                f"{path} holds pickles, so it is not compared; write it again with -G", stacklevel=3
            )
            return
        op, inputs, outputs, gradient_operators = stored
        for name, actual, expected in zip(op.output, outputs_of(op, inputs), outputs, strict=True):
            require_close(actual, expected, rtol, atol, f"{name}, against {path.name}")
        self.assertEqual([*map(_canonical, _gradient_operators(op))], [*map(_canonical, gradient_operators)])


def testWithArgs() -> None:
    """`unittest.main`, after the options for archives have been taken out of the command line."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-G", "--generate-serialized", action="store_true", dest="write")
    parser.add_argument("-O", "--output")
    parser.add_argument("-D", "--disable-serialized_check", action="store_true", dest="disable")
    parser.add_argument("-C", "--disable-gen-coverage", action="store_true")  # no coverage page is written
    _, others = parser.parse_known_args(namespace=_options)
    unittest.main(argv=[sys.argv[0], *others])


explain_module(__name__)
