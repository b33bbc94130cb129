"""Marks for the tests of what Windows does not have."""

import os

import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's fork, signals, links, limits or modes")
truncates = pytest.mark.skipif(os.name == "nt", reason="Windows refuses to cut a mapped file short")
