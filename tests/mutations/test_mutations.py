"""Do the tests bite? Each fault is planted alone in a copy of the tree, and only its own test runs."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.kit import ROOT
from tests.kit.shared import SHARED
from tests.mutations import in_compiler, in_core, in_firmware

MUTATIONS = [*in_core.MUTATIONS, *in_compiler.MUTATIONS, *in_firmware.MUTATIONS]


def test_every_fault_can_still_be_planted_and_names_a_test():
    assert len(MUTATIONS) >= 30
    for mutation in MUTATIONS:
        module, function = mutation.test.partition("[")[0].split("::")
        assert (ROOT / mutation.path).read_text().count(mutation.old) == 1, mutation.name
        assert f"def {function}(" in (ROOT / module).read_text(), mutation.name


@pytest.mark.full
@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.name)
def test_a_planted_fault_is_caught(mutation, tmp_path):
    tree = tmp_path / "tree"
    shutil.copytree(ROOT, tree, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
    source = tree / mutation.path
    source.write_text(source.read_text().replace(mutation.old, mutation.new))

    environment = {**os.environ, "LITENPU_SHARED": str(SHARED), "PYTHONPATH": str(tree / "sw")}
    environment.pop("PYTEST_ADDOPTS", None)  # The outer run's --basetemp would hold the tree itself.
    command = [sys.executable, "-m", "pytest", "-x", "-q", "--tb=line", mutation.test]
    done = subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True, timeout=1800)
    assert done.returncode == pytest.ExitCode.TESTS_FAILED, done.stdout[-2000:]
    assert f"FAILED {mutation.test}" in done.stdout, done.stdout[-2000:]
