"""Draw the manual's pictures into docs/pictures. Needs the extras `benchmark` and `napari`, and a screen or Xvfb.

python scripts/pictures.py nuclei STACK     the README's and the how-to's, from the nuclei of the public `cells3d`
python scripts/pictures.py napari STACK     the plugin at work on the same stack
python scripts/pictures.py cells STACK      from an HDF5 file whose `raw` has stained walls: pytorch-3dunet's root
python scripts/pictures.py porosity         these three are simulated, and the last needs Chromium
python scripts/pictures.py tumour
python scripts/pictures.py archive
"""

import argparse
import contextlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import how_to_inputs
import matplotlib.pyplot as plt
import numpy as np
import screen
import tifffile
from PIL import Image
from skimage.segmentation import find_boundaries

import streamtrack
from streamtrack.cli import main as command

DOCS = Path(__file__).resolve().parents[1] / "docs"
PICTURES = DOCS / "pictures"
#: Of `cells3d`, in micrometres, as scikit-image documents it; and a slice through the middle of its nuclei.
NUCLEI_SPACING = (0.29, 0.26, 0.26)
NUCLEI_DIAMETER = 11
NUCLEI_SLICE = 34
NUCLEI_CLICKS = ((34, 155, 112), (34, 97, 160), (34, 202, 172))
PANEL_PIXELS = 300
BACKGROUND = "#14171a"
YELLOW = (1.0, 0.77, 0.0)


def voxels_of(source, **options) -> np.ndarray:
    return streamtrack.open_stack(source, **options)[0, 0].to_numpy()


def grey(stack: np.ndarray, z: int) -> np.ndarray:
    """A slice as RGB from 0 to 1, in the grey window of the whole stack."""
    low, high = np.percentile(stack, (0.5, 99.8))
    return np.repeat(np.clip((stack[z, ..., None] - low) / (high - low), 0, 1), 3, axis=-1)


def lined(image: np.ndarray, lines: np.ndarray) -> np.ndarray:
    return np.where(lines[..., None], YELLOW, image)


def coloured(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Regions tinted and outlined, in the colours that napari gives them."""
    from napari.utils.colormaps import label_colormap

    opacity = np.where(find_boundaries(labels, mode="inner"), 1, 0.45) * (labels > 0)
    return image + opacity[..., None] * (label_colormap(49).map(labels)[..., :3] - image)


def save_row(name: str, panels: dict[str, np.ndarray], cross: tuple[int, int] | None = None) -> None:
    """Titled panels side by side. The first may have a cross at (y, x)."""
    height, width, _ = next(iter(panels.values())).shape
    size = (len(panels) * PANEL_PIXELS / 100, (PANEL_PIXELS * height / width + 24) / 100)
    figure, axes = plt.subplots(1, len(panels), figsize=size, layout="constrained", facecolor=BACKGROUND)
    for panel, (title, picture) in zip(axes, panels.items(), strict=True):
        panel.imshow(picture, interpolation="hanning")
        panel.set_title(title, color="white", fontsize=11)
        panel.set_axis_off()
    if cross:
        axes[0].plot(*cross[::-1], "+", color="red", markersize=12, markeredgewidth=2)
    figure.savefig(PICTURES / f"{name}.jpg", dpi=100, pil_kwargs={"quality": 88, "subsampling": 0, "optimize": True})


def save_screenshot(name: str, picture: Image.Image) -> None:
    picture.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(PICTURES / f"{name}.png", optimize=True)


def preview_in_napari(stack: str):
    """A viewer and its dock, with the nuclei found. The stack is saved with its spacing first."""
    z, y, x = NUCLEI_SPACING
    metadata = {"axes": "ZYX", "spacing": z, "unit": "um"}
    tifffile.imwrite("nuclei.tif", voxels_of(stack), imagej=True, resolution=(1 / x, 1 / y), metadata=metadata)
    if reason := screen.open_screen():
        raise SystemExit(reason)
    viewer, dock = screen.open_viewer(1200, 680)
    viewer.open("nuclei.tif", plugin="streamtrack")
    screen.settle(dock)
    viewer.reset_view()
    viewer.dims.set_current_step(0, NUCLEI_SLICE)
    dock.find_tab.diameter.setValue(NUCLEI_DIAMETER)
    dock.find_tab.output.setText("nuclei.zarr")
    screen.press(dock, dock.find_tab.preview)
    return viewer, dock


def show_meshes(viewer, dock) -> None:
    screen.press(dock, dock.objects_tab.mesh)
    viewer.scene.camera.angles = (0, 0, 40)
    viewer.fit_to_view(margin=0)
    screen.settle(dock)


def nuclei(stack: str) -> None:
    viewer, dock = preview_in_napari(stack)
    voxels = voxels_of("nuclei.tif")
    regions = streamtrack.segment("nuclei.tif", diameter=NUCLEI_DIAMETER).region.to_numpy()
    contours = streamtrack.track("nuclei.tif").contour[NUCLEI_SLICE].to_numpy()
    viewer.layers["nuclei"].visible = False
    show_meshes(viewer, dock)
    meshes = viewer.screenshot(flash=False)[..., :3]
    height, width, _ = meshes.shape
    side = min(height, width)
    image = grey(voxels, NUCLEI_SLICE)
    panels = {
        "A slice of the stack": image,
        "Contours, from track": lined(image, contours > 0),
        "Objects, from segment": coloured(image, regions[NUCLEI_SLICE]),
        "Meshes, from export": meshes[(height - side) // 2 :, (width - side) // 2 :][:side, :side],
    }
    save_row("overview", panels)
    save_row("nuclei", {f"Slice {z}": coloured(grey(voxels, z), regions[z]) for z in (25, 34, 43)})


def napari(stack: str) -> None:
    viewer, dock = preview_in_napari(stack)

    def shoot(name: str) -> None:
        screen.settle(dock)
        save_screenshot(f"napari-{name}", Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)))

    command_box = dock.find_tab.command
    command_box.setPlainText(command_box.toPlainText().replace(f"{Path.cwd()}{os.sep}", ""))  # the temporary folder
    shoot("find")
    preview = viewer.layers["preview regions"]
    preview.visible = False
    for click in NUCLEI_CLICKS:
        screen.press(dock, dock.follow_tab.new_object)
        screen.click_on(viewer, viewer.layers["nuclei"], click)
    screen.press(dock, dock.follow_tab.follow)
    dock.follow_tab.command.clear()  # it names the temporary folder
    viewer.reset_view()
    shoot("follow")
    dock.objects_tab.results.choose(preview)
    screen.press(dock, dock.objects_tab.measure)
    viewer.layers["nuclei"].visible = False
    show_meshes(viewer, dock)
    shoot("measure")


def cells(stack: str) -> None:
    voxels = voxels_of(stack, dataset="raw")
    regions = streamtrack.segment(voxels, feature="bright-line").region.to_numpy()
    z = len(voxels) // 2
    image = grey(voxels, z)
    walls = lined(image, find_boundaries(regions[z], mode="inner"))
    save_row("cells", {"Stained walls": image, "Where cells meet": walls, "Cells": coloured(image, regions[z])})


def porosity() -> None:
    how_to_inputs.porosity(Path())
    result = streamtrack.segment("core", mask="inside.png", phases=2).isel(z=24)
    image = grey(voxels_of("core"), 24)
    phase = result.phase.to_numpy()
    phases = np.array([(0, 0, 0), (0.15, 0.45, 0.85), (0.8, 0.78, 0.72)])[phase]
    pores = coloured(image, result.region.to_numpy() * (phase == 1))
    save_row("porosity", {"The scan": image, "Pores and solid": phases, "A colour for each connected pore": pores})


def tumour() -> None:
    how_to_inputs.tumour(Path())
    voxels = voxels_of("scan.nii.gz")
    z, *click = how_to_inputs.TUMOUR_CENTRE
    contour = streamtrack.follow("scan.nii.gz", points=[(z, *click)]).contour.to_numpy()
    outlines = {f"Slice {at}": lined(grey(voxels, at), contour[at] > 0) for at in (z - 4, z, z + 4)}
    save_row("tumour", {f"A click on slice {z}": grey(voxels, z), **outlines}, cross=tuple(click))


def archive() -> None:
    how_to_inputs.archive(Path())
    Path("job.toml").write_text(re.search(r"```toml\n(.*?)```", (DOCS / "how-to/archive.md").read_text(), re.DOTALL)[1])
    command(["run", "job.toml"])
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync hide-scrollbars user-data-dir=browser screenshot=index.png window-size=1100,560"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"  # Chromium does not start as root without it
    words = ["chromium", *(f"--{flag}" for flag in flags.split()), Path("index.html").absolute().as_uri()]
    subprocess.run(words, check=True, capture_output=True)
    save_screenshot("archive", Image.open("index.png"))


def main() -> None:
    subjects = {draw.__name__: draw for draw in (nuclei, napari, cells, porosity, tumour, archive)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("subject", choices=subjects)
    parser.add_argument("stack", nargs="*", type=os.path.abspath)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_DATA_HOME"] = folder  # the plugin keeps paint there
        subjects[args.subject](*args.stack)


if __name__ == "__main__":
    main()
