"""The paper's experiment in small: a sphere in heavy noise, tracked from pole to pole."""

from pathlib import Path

import nibabel
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from streamtrack.api import track_to_store
from streamtrack.execute.options import TrackOptions
from streamtrack.execute.progress import Progress
from streamtrack.export.files import MARK, new_file
from streamtrack.report.overlay import draw_grey, draw_heat, draw_marks, grey_range, overlaid
from streamtrack.store.results import StoredResult

INPUT, RESULT, PICTURE = "demo-sphere.nii", "demo-sphere.zarr", "demo-sphere.png"
#: The volume's edge and the sphere's radius, in voxels; the step at its surface and the noise's deviation.
EDGE, RADIUS, STEP, NOISE = 112, 46, 5, 3
#: The slices to draw, counted from the equator. The last lies beyond the pole.
HEIGHTS = (0, 22, 33, 40, 44, 48)
#: The picture's layout, in pixels.
ZOOM, GAP, LABEL_WIDTH, LABEL_HEIGHT = 2, 6, 128, 34
BACKGROUND, INK = (20, 23, 26), (230, 233, 236)


def make_demo(folder: Path, progress: Progress) -> StoredResult:
    """Write the sphere, its result and a picture of both into a folder, in place of an earlier demo's."""
    sphere = noisy_sphere()
    with new_file(folder / PICTURE, overwrite=True) as picture:
        with new_file(folder / INPUT, overwrite=True) as path:
            image = nibabel.Nifti1Image(sphere.T, np.eye(4))
            image.header["descrip"] = MARK
            image.to_filename(path)
        options = TrackOptions.of(fields=["evidence"], overwrite=True)
        result = track_to_store(folder / INPUT, folder / RESULT, options, progress).result
        text = PngInfo()
        text.add_text("Software", MARK)
        draw_rows(sphere, result.arrays["evidence"].read(), result.arrays["contour"].read()).save(picture, pnginfo=text)
    return result


def noisy_sphere() -> np.ndarray:
    radii = np.linalg.norm(np.indices((EDGE,) * 3) - EDGE // 2, axis=0)
    inside = np.clip(RADIUS + 0.5 - radii, 0, 1)
    return np.random.default_rng(0).normal(STEP * inside, NOISE).astype(np.float32)


def draw_rows(sphere: np.ndarray, evidence: np.ndarray, contour: np.ndarray) -> Image.Image:
    """The input, the evidential field and the contours of a few slices, each in a row."""
    indices, limits = [EDGE // 2 + height for height in HEIGHTS], grey_range([sphere])
    greys = [draw_grey(sphere[z], limits) for z in indices]
    rows = {
        f"input\nstep {STEP}, noise {NOISE}": greys,
        "evidential\nfield": [draw_heat(evidence[z]) for z in indices],
        "contours": [overlaid(grey, draw_marks(contour[z])) for grey, z in zip(greys, indices, strict=True)],
    }
    side = ZOOM * EDGE
    pitch = side + GAP
    sheet = Image.new("RGB", (LABEL_WIDTH + len(indices) * pitch, LABEL_HEIGHT + len(rows) * pitch), BACKGROUND)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for column, (z, height) in enumerate(zip(indices, HEIGHTS, strict=True)):
        place = ", the equator" if height == 0 else ", past the pole" if height > RADIUS else ""
        draw.text((LABEL_WIDTH + column * pitch + side / 2, LABEL_HEIGHT / 2), f"z = {z}{place}", INK, font, "mm")
    for row, (label, pictures) in enumerate(rows.items()):
        top = LABEL_HEIGHT + row * pitch
        draw.text((LABEL_WIDTH / 2, top + side / 2), label, INK, font, "mm", align="center")
        for column, picture in enumerate(pictures):
            sheet.paste(picture.resize((side, side), Image.Resampling.NEAREST), (LABEL_WIDTH + column * pitch, top))
    return sheet
