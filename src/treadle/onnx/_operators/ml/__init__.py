"""The operators of `ai.onnx.ml`: classical models, and the preparation of their features."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
