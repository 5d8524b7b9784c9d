"""A test that uses the fixture `device` runs on the CPU and, where there is one, on a GPU."""

import contextlib

import gpu_arrays
import gpu_mirror
import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: it needs a GPU, or the simulator of one")
    config.addinivalue_line("markers", "cpu_only(reason): what it checks is not promised on a GPU")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames and not metafunc.definition.get_closest_marker("cpu_only"):
        devices = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
        metafunc.parametrize("device", devices, indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and gpu_arrays.runtime() is None:
        pytest.skip("no GPU, or PLAIT_CUDA_PLUGIN is not set; `make cuda` runs it on a simulator")


@pytest.fixture
def device(request, monkeypatch):
    name = getattr(request, "param", "cpu")
    with gpu_mirror.installed(monkeypatch) if name == "cuda" else contextlib.nullcontext():
        yield name
