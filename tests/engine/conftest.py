import pytest

import glassgrad as gg


@pytest.fixture(autouse=True)
def seeded():
    """So that no test's weights depend on which tests ran before it."""
    gg.manual_seed(0)
