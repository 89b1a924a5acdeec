"""The end-to-end tests' fixtures, and a source of chance whose seed a failure prints. SEED=n repeats it."""
import os
import random

import pytest

from e2e.conftest import new_broker, new_cluster, start_broker, start_cluster  # noqa: F401


@pytest.fixture
def chance():
    seed = int(os.environ.get("SEED", random.randrange(1 << 32)))
    print(f"SEED={seed}")
    return random.Random(seed)
