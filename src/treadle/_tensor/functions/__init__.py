"""The array functions, one module for each family."""

# ruff: noqa: F403
from treadle._tensor.functions.complex_numbers import *
from treadle._tensor.functions.contraction import *
from treadle._tensor.functions.creation import *
from treadle._tensor.functions.data_types import *
from treadle._tensor.functions.elementwise import *
from treadle._tensor.functions.indexing import *
from treadle._tensor.functions.interchange import *
from treadle._tensor.functions.joining import *
from treadle._tensor.functions.linear_algebra import *
from treadle._tensor.functions.logic import *
from treadle._tensor.functions.manipulation import *
from treadle._tensor.functions.padding import *
from treadle._tensor.functions.searching import *
from treadle._tensor.functions.sorting import *
from treadle._tensor.functions.statistics import *
