import os
import re
import subprocess
import sys
from pathlib import Path


def test_the_svm_tests_that_ship_with_sklearn_pass(tmp_path):
    # Another process, because the plugin replaces classes that other tests compare with.
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.sklearn_suite.plugin"]
    command += ["-p", "no:cacheprovider", "--pyargs", "sklearn.svm.tests"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    # The known differences fail only if the classes were really swapped.
    assert re.search(r"\d{3} passed, .*\d+ xfailed", result.stdout)
