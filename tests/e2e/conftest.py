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


@pytest.fixture
def lab(kernel):
    # Not pytest's own folder, which other users may not enter.
    folder = Path(tempfile.mkdtemp(prefix="tracebpf-test-"))
    folder.chmod(0o755)
    lab = Lab(folder)
    yield lab
    lab.clean_up()
    shutil.rmtree(folder)
