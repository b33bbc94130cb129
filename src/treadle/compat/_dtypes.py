"""The groups of dtypes that operators tell apart."""

import treadle as tr

FLOATS = tr.float16, tr.bfloat16, tr.float32, tr.float64
INTEGERS = tr.int8, tr.int16, tr.int32, tr.int64, tr.uint8, tr.uint16, tr.uint32, tr.uint64
NUMBERS = INTEGERS + FLOATS
ANY = tr.bool, *NUMBERS
