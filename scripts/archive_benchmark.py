"""Many small scans through `streamtrack run`, beside a SimpleITK loop over the same files, as whole processes.

python scripts/archive_benchmark.py [--scans 200] [--shape Z Y X]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from benchmark import print_table, process
from scenes import depth_below, filled, waves

HEAD = 'inputs = "scans/*.nii.gz"\noutput = "out/{name}.zarr"\nsummary = "out/summary.json"\n'
#: Each job ends in the same files from both programs: a contour image, or a label image and a table.
CONTOURS = HEAD + 'exports = ["out/{name}.nii.gz"]\n'
REGIONS = CONTOURS + 'command = "segment"\ntable = "out/cohort.csv"\n'
LOOP = """
import csv, pathlib, sys, SimpleITK as sitk
folder = pathlib.Path(sys.argv[1])
(folder / "out").mkdir()
rows = []
for scan in sorted(folder.glob("scans/*.nii.gz")):
    image = sitk.ReadImage(scan, sitk.sitkFloat32)
"""
SIMPLEITK_CONTOURS = f"""{LOOP}
    edges = sitk.CannyEdgeDetection(image, 40, 80, [2.25] * 3)
    sitk.WriteImage(sitk.Cast(edges, sitk.sitkUInt8), folder / "out" / scan.name)
"""
SIMPLEITK_REGIONS = f"""{LOOP}
    labels = sitk.ConnectedComponent(sitk.OtsuThreshold(sitk.SmoothingRecursiveGaussian(image, 1.5), 0, 1))
    sitk.WriteImage(labels, folder / "out" / scan.name)
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.Execute(labels)
    rows += [(scan, id, shapes.GetPhysicalSize(id), shapes.GetPerimeter(id)) for id in shapes.GetLabels()]
with open(folder / "out/cohort.csv", "w") as file:
    csv.writer(file).writerows(rows)
"""


def write_scans(folder: Path, count: int, shape) -> None:
    """16-bit scans of one porous solid, each shifted and with noise of its own."""
    rng = np.random.default_rng(0)
    clean = 3000 + 900 * filled(depth_below(waves(rng, 52, shape)))
    folder.mkdir()
    for number in range(count):
        voxels = np.roll(clean, number, axis=2) + 150 * rng.standard_normal(shape, np.float32)
        nibabel.Nifti1Image(voxels.astype(np.int16).T, np.eye(4)).to_filename(folder / f"{number:03}.nii.gz")


def rows(folder: Path, count: int):
    job = folder / "job.toml"
    out = folder / "out"
    for name, text, loop in (("contours", CONTOURS, SIMPLEITK_CONTOURS), ("regions", REGIONS, SIMPLEITK_REGIONS)):
        run = ("-m", "streamtrack", "run", job)
        job.write_text(text.replace("*", "000"))
        process(*run, output=out, repeats=1)  # compiles the kernels
        job.write_text(text)
        shutil.rmtree(out)
        measured = {
            "streamtrack run": process(*run, repeats=1),
            "streamtrack run, again": process(*run, repeats=1),
            "SimpleITK loop": process("-c", loop, folder, output=out, repeats=1),
        }
        for program, (seconds, gigabytes) in measured.items():
            yield name, program, seconds, seconds / count, gigabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=200)
    parser.add_argument("--shape", type=int, nargs=3, default=(96, 128, 128))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_scans(Path(folder, "scans"), args.scans, tuple(args.shape))
        header = ["Job", "Program", "Seconds", "Seconds a scan", "Peak GB of the largest process"]
        print_table(header, rows(Path(folder), args.scans))


if __name__ == "__main__":
    main()
