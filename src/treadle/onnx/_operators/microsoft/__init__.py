"""The operators that onnxruntime's optimizers and quantizers write, nearly all in `com.microsoft`."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
