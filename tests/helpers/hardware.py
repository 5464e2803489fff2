"""The GPU as a test's parameter, skipped where there is none."""

import pytest

import reco

GPU = pytest.param("gpu", marks=pytest.mark.skipif(reco.device() != "gpu", reason="this machine has no GPU"))
