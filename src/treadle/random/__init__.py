"""Counter-based random tensors: any slice of a draw can be computed alone, on any number of threads.

The functions here are the methods of one shared `Generator`, which starts from the system's entropy.
Until a generator is seeded, a forked child draws other numbers from it than its parent.
"""

import typing as _typing

from treadle._tensor.functions.calls import missing_names as _missing_names
from treadle._tensor.tracing import untraced as _untraced
from treadle.random._generator import Generator

__all__ = [
    "Generator",
    "bernoulli",
    "categorical",
    "exponential",
    "gamma",
    "get_state",
    "integers",
    "negative_binomial",
    "normal",
    "permutation",
    "poisson",
    "seed",
    "set_state",
    "shuffle",
    "uniform",
]

with _untraced():  # the first use of this module may be inside a jitted function
    _shared = Generator()

seed = _shared.seed
get_state = _shared.state_dict
set_state = _shared.load_state_dict

bernoulli = _shared.bernoulli
categorical = _shared.categorical
exponential = _shared.exponential
gamma = _shared.gamma
integers = _shared.integers
negative_binomial = _shared.negative_binomial
normal = _shared.normal
permutation = _shared.permutation
poisson = _shared.poisson
shuffle = _shared.shuffle
uniform = _shared.uniform

if not _typing.TYPE_CHECKING:
    __getattr__ = _missing_names(
        __name__,
        {
            "binomial": "bernoulli(p, (n, *shape)).sum(0)",
            "choice": "x[integers(len(x), shape=...)], permutation(x)[:count] or categorical(logits)",
            "default_rng": "Generator(seed)",
            "manual_seed": "seed",
            "multinomial": "categorical(tr.log(probabilities))",
            "rand": "uniform(shape=...)",
            "randint": "integers",
            "randn": "normal(shape=...)",
            "random": "uniform(shape=...)",
            "RandomState": "Generator(seed)",
            "randperm": "permutation",
            "standard_normal": "normal(shape=...)",
        },
    )
