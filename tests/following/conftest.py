import pytest

from streamtrack.following.memo import MEMO


@pytest.fixture(autouse=True)
def _nothing_remembered():
    """Each test must follow its objects itself."""
    MEMO.clear()
