"""Fixtures. Nothing here imports Ray, MLflow, DVC or pydantic, so the maths tests run on a bare GPU box."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import settings
from workspaces import Workspace

from pipeline.data.dataset import Dataset, Split

settings.register_profile("seeded", derandomize=True, max_examples=20, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One worker takes all tests of the smoke workspace, so that it is made once, and starts with them."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            if "smoke" in item.fixturenames:
                item.add_marker(pytest.mark.xdist_group("smoke"))


@pytest.fixture(scope="session")
def digits():
    """scikit-learn's 8×8 digits."""
    from sklearn.datasets import load_digits

    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    x, y = (data.images[order, None] / 16).astype(np.float32), data.target[order]
    splits = (Split(x[rows], y[rows]) for rows in (slice(1200), slice(1200, 1500), slice(1500, None)))
    return Dataset("image", list("0123456789"), *splits, {"shape": [1, 8, 8], "low": 0.0, "high": 16.0})


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """The smoke preset, run once from raw data to the PDF. Tests that change it take `smoke_copy`."""
    workspace = Workspace.init(tmp_path_factory.mktemp("smoke") / "study")
    workspace.output = workspace.repro().stdout
    return workspace


@pytest.fixture
def smoke_copy(smoke, tmp_path):
    return Workspace(shutil.copytree(smoke.path, tmp_path / "moved study"))
