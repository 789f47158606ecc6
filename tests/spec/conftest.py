import pytest

pytest.register_assert_rewrite("tests.spec.helpers")

from tests.spec.helpers import Folder  # noqa: E402


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path.resolve())
