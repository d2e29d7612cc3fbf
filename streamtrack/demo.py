"""The paper's experiment in small: a sphere in heavy noise, tracked from pole to pole."""

import io
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from streamtrack.api import stored_tracking
from streamtrack.core.progress import Progress
from streamtrack.execute.options import Options
from streamtrack.export.files import new_file
from streamtrack.report.overlay import draw_grey, draw_heat, draw_marks, grey_range, overlaid
from streamtrack.store.results import Result

INPUT = "demo-sphere.nii"
RESULT = "demo-sphere.zarr"
PICTURE = "demo-sphere.png"
#: The volume's edge and the sphere's radius, in voxels; the step at its surface and the noise's deviation.
EDGE = 112
RADIUS = 46
STEP = 5
NOISE = 3
#: The slices to draw, counted from the equator. The last lies beyond the pole.
HEIGHTS = (0, 22, 33, 40, 44, 48)
#: The picture's layout, in pixels.
ZOOM = 2
GAP = 6
LABEL_WIDTH = 128
LABEL_HEIGHT = 34
BACKGROUND = (20, 23, 26)
INK = (230, 233, 236)


def make_demo(folder: Path, overwrite: bool, progress: Progress) -> Result:
    """Write the sphere, its result and a picture of both into a folder. Equal ones that are there are kept."""
    sphere = noisy_sphere()
    _save(folder / INPUT, nibabel.Nifti1Image(sphere.T, np.eye(4)).to_bytes(), overwrite)
    options = Options.of(fields=["evidence"], overwrite=overwrite)
    result = stored_tracking(folder / INPUT, folder / RESULT, options, progress).run().result
    picture = io.BytesIO()
    draw_rows(sphere, result.read("evidence"), result.read("contour")).save(picture, "png")
    _save(folder / PICTURE, picture.getvalue(), overwrite)
    return result


def _save(path: Path, content: bytes, overwrite: bool) -> None:
    if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
        return
    with new_file(path, overwrite) as scratch:
        scratch.write_bytes(content)


def noisy_sphere() -> np.ndarray:
    radii = np.linalg.norm(np.indices((EDGE,) * 3) - EDGE // 2, axis=0)
    inside = np.clip(RADIUS + 0.5 - radii, 0, 1)
    return np.random.default_rng(0).normal(STEP * inside, NOISE).astype(np.float32)


def draw_rows(sphere: np.ndarray, evidence: np.ndarray, contour: np.ndarray) -> Image.Image:
    """The input, the evidential field and the contours of a few slices, each in a row."""
    indices = [EDGE // 2 + height for height in HEIGHTS]
    limits = grey_range([sphere])
    greys = [draw_grey(sphere[z], limits) for z in indices]
    rows = {
        f"input\nstep {STEP}, noise {NOISE}": greys,
        "evidential\nfield": [draw_heat(evidence[z]) for z in indices],
        "contours": [overlaid(grey, draw_marks(contour[z])) for grey, z in zip(greys, indices, strict=True)],
    }
    side = ZOOM * EDGE
    pitch = side + GAP
    sheet = Image.new("RGB", (LABEL_WIDTH + len(indices) * pitch, LABEL_HEIGHT + len(rows) * pitch), BACKGROUND)
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(15)
    for column, (z, height) in enumerate(zip(indices, HEIGHTS, strict=True)):
        place = ", the equator" if height == 0 else ", past the pole" if height > RADIUS else ""
        draw.text((LABEL_WIDTH + column * pitch + side / 2, LABEL_HEIGHT / 2), f"z = {z}{place}", INK, font, "mm")
    for row, (label, pictures) in enumerate(rows.items()):
        top = LABEL_HEIGHT + row * pitch
        draw.text((LABEL_WIDTH / 2, top + side / 2), label, INK, font, "mm", align="center")
        for column, picture in enumerate(pictures):
            sheet.paste(picture.resize((side, side), Image.Resampling.NEAREST), (LABEL_WIDTH + column * pitch, top))
    return sheet
