"""Solvers and factorizations of batches of matrices, in float32, float64 or a complex dtype."""
