"""Markers, fixtures and hypothesis settings for the whole suite."""

import os

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings
from support import GPU, multiprocessors

# The same examples on every run. Shrinking takes minutes on a GPU, and a failure names its case.
settings.register_profile(
    "fastpw",
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("fastpw")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA device, and is skipped without one")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param(GPU, marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["whole-gpu", pytest.param("tiny-gpu", marks=pytest.mark.gpu)])
def each_gpu_size(request):
    """Runs a test with the kernels for small problems, and again with those for large ones."""
    with multiprocessors(1 if request.param == "tiny-gpu" else None):
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def stop_after_a_device_fault():
    """A fault breaks CUDA for the whole process, so every later test would fail with it."""
    yield
    if not torch.cuda.is_initialized():
        return
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)  # xdist blames this test and starts a fresh worker
        pytest.exit(f"CUDA is no longer usable: {error}", returncode=1)
