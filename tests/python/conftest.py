"""These tests run on the installed package, with the fixtures of the end-to-end tests."""

import os
import sys
from pathlib import Path

# OpenMP's threads would spin on the cores that the other tests need, which takes 20 times as long.
os.environ["OMP_WAIT_POLICY"] = "passive"
sys.path.append(str(Path(__file__).parents[1] / "end_to_end"))

import pytest
import torch
from fixtures import coordinator, gpus, page, start  # noqa: F401
from policy import pytest_addoption, pytest_collection_modifyitems, pytest_runtest_makereport  # noqa: F401


@pytest.fixture(autouse=True)
def _seeded():
    """Layers draw their weights from this generator, whose seed would differ in every run."""
    torch.manual_seed(0)
