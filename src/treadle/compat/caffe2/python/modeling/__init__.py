"""Parameters: their first values, their sharing, and the clipping of their gradients."""

from treadle.compat._gaps import explain_module

__all__: list[str] = []

explain_module(__name__)
