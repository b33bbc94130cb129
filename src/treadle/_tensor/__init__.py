"""Tensors: the array functions, autograd, jit, and files."""

from treadle._tensor import methods as methods  # which completes `Tensor`
