import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

settings.register_profile(
    "nnhal",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("nnhal")


@pytest.fixture(scope="session")
def models():
    """The folder of public model files."""
    folder = os.environ.get("NNHAL_TEST_MODELS")
    if not folder:
        pytest.skip("NNHAL_TEST_MODELS does not name a folder of model files")
    return Path(folder)
