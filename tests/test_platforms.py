"""`make test-arm` and `make test-windows` run outside CI, so their list could go stale unseen."""

from pathlib import Path

import pytest

from tools.platforms import subset


@pytest.mark.parametrize("platform", subset.WANTED)
def test_every_listed_test_exists(platform):
    for test in subset.listed(platform):
        file, _, name = test.partition("[")[0].partition("::")
        assert f"def {name}" in (Path(__file__).parents[1] / file).read_text("utf-8"), test
