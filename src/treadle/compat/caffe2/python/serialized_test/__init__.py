"""Operator tests that are also compared with stored results."""

from treadle.compat._gaps import explain_module

__all__: list[str] = []

explain_module(__name__)
