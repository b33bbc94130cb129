"""Probability distributions, with PyTorch's names and arguments. They draw from `tr.random`."""

from treadle.distributions._continuous import Normal, Uniform
from treadle.distributions._discrete import Bernoulli, Categorical
from treadle.distributions._distribution import Distribution
from treadle.distributions._divergence import kl_divergence, register_kl
from treadle.distributions._independent import Independent
from treadle.distributions._multivariate import MultivariateNormal

__all__ = [
    "Bernoulli",
    "Categorical",
    "Distribution",
    "Independent",
    "MultivariateNormal",
    "Normal",
    "Uniform",
    "kl_divergence",
    "register_kl",
]
