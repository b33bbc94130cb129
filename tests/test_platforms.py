"""`make test-arm` and `make test-windows` run outside CI, so their list could go stale unseen."""

import subprocess
import sys

from tests.faults.children import ROOT
from tools.platforms import subset


def test_every_listed_test_exists():
    tests = sorted({test for platform in subset.WANTED for test in subset.listed(platform)})
    command = [sys.executable, "-m", "pytest", "--collect-only", "-qq", *tests]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
