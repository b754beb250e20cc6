import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import TRACEBPF, Lab


@pytest.fixture(scope="session")
def kernel():
    """What `tracebpf doctor` says; the tests cannot run if it finds something missing."""
    doctor = subprocess.run([TRACEBPF, "doctor"], capture_output=True, text=True)
    if doctor.returncode or os.geteuid():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"these tests need root and BPF:\n{doctor.stdout}")
    return doctor.stdout


@pytest.fixture
def has_multi_links(kernel):
    return "ok       uprobe multi-links" in kernel


def pytest_generate_tests(metafunc):
    """Each test runs with kernel timestamps and with --fast, unless it is marked `one_mode`."""
    if "lab" in metafunc.fixturenames and not metafunc.definition.get_closest_marker("one_mode"):
        metafunc.parametrize("lab", ["default", "fast"], indirect=True)


@pytest.fixture
def lab(kernel, request):
    # Not pytest's own folder, which other users may not enter.
    folder = Path(tempfile.mkdtemp(prefix="tracebpf-test-"))
    folder.chmod(0o755)
    lab = Lab(folder, fast=getattr(request, "param", None) == "fast")
    yield lab
    lab.clean_up()
    shutil.rmtree(folder)
