import shutil

import pytest

from buswarden.common.errors import BuswardenError
from buswarden.deploy.replay.renode import find_renode
from buswarden.methods.registry import METHODS
from tests.deploy.toy import Body, ToyModel


def _need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


@pytest.fixture
def host(monkeypatch):
    """A C compiler that stops at any warning, and at any fault that the sanitizers see."""
    _need("cc", "make")
    monkeypatch.setenv("CFLAGS", "-Werror -fsanitize=address,undefined -fno-sanitize-recover=all")
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")  # it needs ptrace, and there is no heap


@pytest.fixture
def arm():
    _need("arm-none-eabi-gcc", "make")


@pytest.fixture
def qemu(arm):
    _need("qemu-system-arm")


@pytest.fixture
def renode(arm):
    try:
        return find_renode()
    except BuswardenError as error:
        pytest.skip(str(error))


@pytest.fixture
def cppcheck():
    _need("cppcheck")


@pytest.fixture
def toy_file(tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "toy", ToyModel)
    ToyModel(Body()).save(tmp_path / "toy.model")
    return tmp_path / "toy.model"
