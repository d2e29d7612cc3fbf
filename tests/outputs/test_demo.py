import numpy as np
from PIL import Image

import streamtrack
from streamtrack import demo
from streamtrack.cli import main
from streamtrack.report.overlay import CONTOUR_COLOUR


def test_the_demo_finds_the_sphere_and_can_be_run_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == main(["demo"]) == 0
    contour = streamtrack.open_result(f"streamtrack-demo/{demo.RESULT}").contour.values
    radii = np.linalg.norm(np.argwhere(contour) - demo.EDGE // 2, axis=1)
    assert len(radii) > 15_000
    assert np.mean(np.abs(radii - demo.RADIUS) < 1.5) > 0.99
    drawn = (np.array(Image.open(f"streamtrack-demo/{demo.PICTURE}")) == CONTOUR_COLOUR).all(axis=-1)
    assert drawn.sum() == demo.ZOOM**2 * np.count_nonzero(contour[np.add(demo.HEIGHTS, demo.EDGE // 2)])


def test_the_demo_leaves_a_users_file_alone(tmp_path):
    (tmp_path / demo.PICTURE).write_bytes(b"mine")
    assert main(["demo", str(tmp_path)]) == 2
    assert (tmp_path / demo.PICTURE).read_bytes() == b"mine"
