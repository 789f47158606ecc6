import pytest

from tests.node.machine import Machine


@pytest.fixture
def machine(project):
    return Machine(project)
