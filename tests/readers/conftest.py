import numpy as np
import pytest

from streamtrack.core.boxes import whole
from streamtrack.errors import InputError
from streamtrack.io.volume import Selection, open_volume


@pytest.fixture
def stack():
    """Every axis has another length, and no two slices are alike."""
    return np.random.default_rng(0).integers(0, 3000, (12, 34, 45), np.uint16)


@pytest.fixture
def opened():
    return lambda source, spacing=None, **choices: open_volume(source, Selection(**choices), spacing)


@pytest.fixture
def read(opened):
    def read_all(source, **choices):
        volume = opened(source, **choices)
        values = volume.read(whole(volume.shape))
        assert (values.shape, values.dtype) == (volume.shape, volume.dtype)
        assert values.flags.c_contiguous and values.dtype.isnative
        return values

    return read_all


@pytest.fixture
def refusal(opened):
    """The one line with which an input is refused on opening."""

    def message(source, **choices):
        with pytest.raises(InputError) as caught:
            opened(source, **choices)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return message
