import pytest
from incident_rig import Hook, Plant


@pytest.fixture
def hook():
    with Hook() as made:
        yield made


@pytest.fixture
def other_hook():
    with Hook() as made:
        yield made


@pytest.fixture
def plant():
    return Plant()
