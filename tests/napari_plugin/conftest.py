"""One real viewer for all the tests, with a new dock for each. Nothing here imports Qt before a screen is found."""

import os

import numpy as np
import pytest
import screen
import tifffile
from segment_scenes import balls

SPACING = (0.6, 0.5, 0.5)


@pytest.fixture(scope="session")
def window(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAPARI_CONFIG", str(tmp_path_factory.mktemp("napari") / "settings.yaml"))
        if reason := screen.open_screen():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"napari cannot run here: {reason}")
        viewer, dock = screen.open_viewer(1100, 700)
        screen.close_dock(viewer, dock)
        yield viewer
        viewer.close()


@pytest.fixture
def viewer(window, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platformdirs.user_data_path", lambda *_, **__: tmp_path / "user data")
    yield window
    window.layers.clear()
    window.dims.ndisplay = 2
    window.dims.order = tuple(range(window.dims.ndim))


@pytest.fixture
def dock(viewer):
    dock = screen.open_dock(viewer)
    yield dock
    screen.close_dock(viewer, dock)


@pytest.fixture(scope="session")
def scene():
    """Balls that are 16 pixels or 8 µm wide, and do not touch."""
    return balls(shape=(36, 72, 96), closeness=1.3)


@pytest.fixture
def nuclei(scene, tmp_path):
    """The path of the scene as an ImageJ stack, with a space in its name."""
    path = tmp_path / "my nuclei.tif"
    metadata = {"axes": "ZYX", "spacing": SPACING[0], "unit": "um"}
    tifffile.imwrite(path, scene.image, imagej=True, resolution=1 / np.array(SPACING[1:]), metadata=metadata)
    return str(path)


@pytest.fixture
def save_as(monkeypatch):
    """Answers the next file dialogs with a path."""

    def answer(path):
        monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getSaveFileName", lambda *_: (str(path), ""))

    return answer
