import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import STAMPED, TRACEBPF, Lab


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
    """A test marked `both_modes` runs with kernel timestamps, and with --fast."""
    if mark := metafunc.definition.get_closest_marker("both_modes"):
        modes = [pytest.param(mode, marks=mark.kwargs.get(mode, ())) for mode in ("default", "fast")]
        metafunc.parametrize("lab", modes, indirect=True)


def pytest_addoption(parser):
    parser.addoption("--half", type=int, choices=[0, 1], help="run every second test, from this one")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.option.half is not None:
        items[:] = items[config.option.half::2]


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item):
    """Follows a test that passed. --fast falls back to the kernel, which would pass it too."""
    lab = item.funcargs.get("lab")
    if lab and lab.fast and not item.get_closest_marker("may_not_stamp"):
        assert any(tracer.stamped for tracer in lab.tracers if STAMPED.search(tracer.messages)), (
            "no tracer said that a marker was stamped in the process")


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """A folder for the whole run. Each worker of xdist has its own base folder inside the run's."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "store"


@pytest.fixture
def lab(kernel, store, request):
    # Not pytest's own folder, which other users may not enter.
    folder = Path(tempfile.mkdtemp(prefix="tracebpf-test-"))
    folder.chmod(0o755)
    lab = Lab(folder, store, fast=getattr(request, "param", None) == "fast")
    yield lab
    lab.clean_up()
    shutil.rmtree(folder)
