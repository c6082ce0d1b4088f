import pytest

from tests.support.stub import fresh_stub


@pytest.fixture
def stub(tmp_path_factory):
    return fresh_stub(tmp_path_factory)
