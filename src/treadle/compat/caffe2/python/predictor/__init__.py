"""Exporting a trained model, and loading it to serve."""

from treadle.compat._gaps import explain_module

__all__: list[str] = []

explain_module(__name__)
