"""From one TOML file to masks, meshes, a table and pages, through kills, reruns and edits."""

import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
from concurrent.futures.process import BrokenProcessPool
from urllib.parse import unquote

import nibabel
import numpy as np
import pandas as pd
import psutil
import pytest
import tifffile
from batch.archives import files_in, outcomes, run, save_scans, save_time_lapse
from outputs.browser import start_browser
from outputs.stacks import noisy_ball

import streamtrack
from streamtrack.batch import receipts, side_by_side
from streamtrack.batch.cohort import write_table
from streamtrack.batch.index import write_index
from streamtrack.batch.ledger import Entry, Ledger
from streamtrack.batch.pipeline import Pipeline
from streamtrack.batch.summary import write_summary
from streamtrack.cli import main

MIXED = """
command = "segment"
inputs = "scans/*"
output = "out/{name}-{time}.zarr"
exports = ["out/{name}-{time}.nii.gz", "out/{name}-{time}.html", {file = "out/{name}-{time}.stl", largest = 1}]
table = "cohort.csv"
index = "index.html"

[settings]
diameter = 16
time = "all"
"""
MASKS = (
    'inputs = "scans/*.nii"\noutput = "out/{name}.zarr"\nexports = ["scans/{name}-mask.nii"]\n[settings]\nsigma = 1.2\n'
)
RADII = [7, 7.5, 8, 8.5, 9, 9, 8, 8, 8]


def deliverables(folder):
    paths = [folder / "cohort.csv", folder / "index.html", *(folder / "out").glob("[!.]*")]
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def test_a_mixed_archive_that_is_killed_midway_ends_in_the_same_files(tmp_path):
    save_scans(tmp_path, "scans/a.nii", "scans/b.nii.gz")
    save_time_lapse(tmp_path / "scans/film.ome.tif", RADII)
    (tmp_path / "scans/bad.nii").write_bytes(b"no scan")
    assert run(tmp_path, MIXED, "--workers", "1") == 1
    assert outcomes(tmp_path) == ["tracked", "tracked", "failed", *["tracked"] * len(RADII)]
    table = pd.read_csv(tmp_path / "cohort.csv")
    assert list(table.input) == [
        str(tmp_path / "scans" / name) for name in ["a.nii", "b.nii.gz", *["film.ome.tif"] * 9]
    ]
    assert list(table.time) == [0, 0, *range(9)]
    assert list(table.unit) == ["millimeter"] * 2 + ["micrometer"] * 9
    np.testing.assert_allclose(table.volume, 4 / 3 * np.pi * np.array([9, 9, *RADII]) ** 3, rtol=0.1)
    assert list(table.lps_x.isna()) == [False] * 2 + [True] * 9
    mask = nibabel.load(tmp_path / "out/film-3.nii.gz").get_fdata()
    assert np.count_nonzero(mask) == table.voxels[5]
    expected = deliverables(tmp_path)
    assert len(expected) == 2 + 3 * len(table)

    for made in ("out", ".streamtrack"):
        shutil.rmtree(tmp_path / made)
    for made in ("cohort.csv", "index.html", "job.summary.json"):
        (tmp_path / made).unlink()
    words = [sys.executable, "-m", "streamtrack", "run", tmp_path / "job.toml", "--workers", "2"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        ended = (line for line in process.stdout if "tracked" in line)
        for _ in range(4):
            next(ended)
        children = psutil.Process(process.pid).children()
        process.kill()
        process.stdout.read()  # it ends when the last child has let go of it
    assert len(children) >= 2
    assert not (tmp_path / "cohort.csv").exists()
    assert run(tmp_path, MIXED, "--workers", "1") == 1
    assert {"skipped", "tracked"} <= set(outcomes(tmp_path))
    assert deliverables(tmp_path) == expected

    before = files_in(tmp_path)
    seconds = outcomes(tmp_path, "seconds")
    (tmp_path / "out/a-0.stl").unlink()
    assert run(tmp_path, MIXED, "--workers", "1") == 1
    assert outcomes(tmp_path)[:3] == ["updated", "skipped", "failed"]
    assert outcomes(tmp_path, "seconds") == seconds
    touched = {path.name for path, _ in files_in(tmp_path).items() - before.items() if ".streamtrack" not in path.parts}
    assert touched == {"a-0.stl", "job.summary.json", "job.toml"}


def test_an_export_is_replaced_unasked_only_if_it_is_stale_and_unedited(tmp_path):
    save_scans(tmp_path, "scans/a.nii", "scans/b.nii", "scans/c.nii")
    text = MASKS.replace("scans/{name}-mask", "out/{name}")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/c.nii").write_text("mine")
    assert run(tmp_path, text) == 1
    assert outcomes(tmp_path) == ["tracked", "tracked", "failed"]
    written = (tmp_path / "out/a.nii").read_bytes()
    edited = written[:-1] + b"\7"
    (tmp_path / "out/a.nii").write_bytes(edited)
    assert run(tmp_path, text) == 1
    assert "is kept" in outcomes(tmp_path, "warnings")[0][0]

    stale = (tmp_path / "out/b.nii").read_bytes()
    for name in "ab":
        shutil.rmtree(tmp_path / f"out/{name}.zarr")
    save_scans(tmp_path, "scans/a.nii", "scans/b.nii", radius=6)
    assert run(tmp_path, text) == 1
    assert outcomes(tmp_path) == ["failed", "tracked", "failed"]
    assert (tmp_path / "out/a.nii").read_bytes() == edited
    assert (tmp_path / "out/b.nii").read_bytes() != stale
    assert (tmp_path / "out/c.nii").read_text() == "mine"
    assert run(tmp_path, text, "--overwrite") == 0
    assert outcomes(tmp_path) == ["updated", "skipped", "updated"]


def test_a_zarr_export_is_replaced_only_while_it_is_unedited(tmp_path):
    text = 'command = "segment"\n' + MASKS.replace("mask.nii", "mask.zarr").replace("sigma = 1.2", "diameter = 16")
    label = tmp_path / "scans/a-mask.zarr"
    voxels = []
    for radius in (9, 7):
        save_scans(tmp_path, "scans/a.nii", radius=radius)
        assert run(tmp_path, text, "--overwrite") == 0
        voxels.append(streamtrack.surface_table(label).voxels.sum())
    assert voxels[0] / voxels[1] == pytest.approx((9 / 7) ** 3, rel=0.1)
    (label / "notes.txt").touch()
    save_scans(tmp_path, "scans/a.nii")
    assert run(tmp_path, text, "--overwrite") == 1
    assert (label / "notes.txt").exists()


def test_a_kill_between_a_receipt_and_its_file_loses_neither(tmp_path, monkeypatch):
    file = tmp_path / "file"
    receipts.bring_up_to_date(file, "old", lambda path: path.write_text("old"), False)
    save = receipts._save_receipt
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(receipts, "_save_receipt", lambda *args: sys.exit(save(*args)))
        receipts.bring_up_to_date(file, "new", lambda path: path.write_text("new"), False)
    assert file.read_text() == "old"
    assert receipts.bring_up_to_date(file, "new", lambda path: path.write_text("new"), False) == "written"


def test_exports_beside_their_inputs_do_not_become_inputs(tmp_path):
    save_scans(tmp_path, "scans/a.nii")
    assert run(tmp_path, MASKS) == run(tmp_path, MASKS) == 0
    assert outcomes(tmp_path) == ["skipped"]


def test_follow_takes_a_seed_for_each_input_and_a_parquet_table(tmp_path):
    save_scans(tmp_path, "scans/a.nii", "scans/b.nii")
    for value, name in enumerate("ab", 4):
        tifffile.imwrite(tmp_path / f"{name}.tif", np.uint8(value) * (noisy_ball()[12] > 1200))
    text = 'command = "follow"\ninputs = "scans/*"\noutput = "{name}.zarr"\ntable = "all.parquet"\n'
    assert run(tmp_path, text + '[settings]\nseed = {12 = "{name}.tif"}') == 0
    table = pd.read_parquet(tmp_path / "all.parquet")
    assert list(table.input) == [str(tmp_path / f"scans/{name}.nii") for name in "ab"]
    assert list(table.id) == [4, 5]
    assert table.volume[1] == streamtrack.surface_table(tmp_path / "b.zarr").volume[0]


def test_the_index_leads_with_the_odd_ones_and_names_stay_text(tmp_path):
    hostile = '=1+1;=A1,"<img src=x>" #é?'
    save_scans(tmp_path, "a.nii", f"{hostile}.nii", "c.nii", "d.nii")
    save_scans(tmp_path, "small.nii", radius=4)
    (tmp_path / "z.nii").touch()
    text = (
        'inputs = "*.nii"\noutput = "o/{name}.zarr"\nexports = "o/{name}.html"\ntable = "t.csv"\nindex = "i/i.html"\n'
    )
    assert run(tmp_path, text + '[settings]\nsigma = 1.2\nfields = "surface"') == 1
    page = (tmp_path / "i/i.html").read_text(encoding="utf-8")
    links = [(tmp_path / "i" / unquote(url)).resolve() for url in re.findall('href="(.*?)"', page)]
    assert set(links) == {tmp_path / "t.csv", *tmp_path.glob("o/*.html")}
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        assert next(csv.DictReader(file))["input"] == str(tmp_path / f"{hostile}.nii")
        assert not [cell for row in csv.reader(file, delimiter=";") for cell in row if cell.startswith("=")]
    with start_browser() as browser:
        browser.get((tmp_path / "i/i.html").as_uri())
        names = [each.text for each in browser.find_elements("css selector", ".name")]
        assert names == ["z.nii", "small.nii", f"{hostile}.nii", "a.nii", "c.nii", "d.nii"]
        assert len(browser.find_elements("css selector", "img")) == 5
        browser.find_elements("css selector", "td a")[2].click()
        assert browser.title == f"{hostile}.zarr"


def test_small_inputs_run_side_by_side_on_a_cluster(tmp_path, cluster):
    from distributed import Client, get_task_stream

    save_scans(tmp_path, *(f"scans/{name}.nii" for name in "abcde"))
    (tmp_path / "scans/d.nii").write_bytes(b"no scan")
    text = MASKS + '[[override]]\nmatch = "scans/e.nii"\ncalibration = "out/a.zarr"'
    with Client(cluster, set_as_default=False) as client, get_task_stream(client) as stream:
        assert run(tmp_path, text, "--scheduler", cluster.scheduler_address) == 1
    assert outcomes(tmp_path) == ["tracked", "tracked", "tracked", "failed", "tracked"]
    whole_inputs = [task["worker"] for task in stream.data if task["key"].startswith("deliver_small")]
    assert (len(whole_inputs), len(set(whole_inputs))) == (4, 2)
    expected = streamtrack.track(tmp_path / "scans/b.nii", sigma=1.2).contour
    np.testing.assert_array_equal(nibabel.load(tmp_path / "scans/b-mask.nii").get_fdata().T, expected)


def test_a_call_that_kills_its_process_fails_alone():
    with side_by_side._Processes(1) as processes:
        assert isinstance(processes.submit(os._exit, 1).exception(), BrokenProcessPool)
        assert processes.submit(abs, -3).result() == 3


def test_memory_grows_by_little_more_than_the_names(tmp_path):
    """Each of these inputs has a thumbnail of 20 kB, and 100 rows."""
    save_scans(tmp_path, "scans/a.nii")
    assert run(tmp_path, 'index = "index.html"\n' + MASKS) == 0
    figures = {name: outcomes(tmp_path, name)[0] for name in ("shape", "spacing", "unit", "spacing_known", "sigma")}
    figures |= dict.fromkeys(["noise", "contour_voxels", "surfaces", "regions", "diameter"], 1)
    figures |= dict.fromkeys(["phase_shares", "phase_intensities"])
    (tmp_path / "rows.csv").write_text("id,volume\n" + "1,2.5\n" * 100)

    def peak(count):
        for number in range(count):
            (tmp_path / f"scans/{number}.nii").touch()
        tracemalloc.start()
        pipeline = Pipeline.read(tmp_path / "job.toml", {})
        with tempfile.TemporaryFile() as spool:
            ledger = Ledger(spool, len(pipeline))
            for position, item in enumerate(pipeline):
                made = {"figures": figures, "thumbnail": f"{position:20000}", "rows": str(tmp_path / "rows.csv")}
                ledger[position] = Entry(item.source, 0, item.output, "tracked", **made)
            write_summary(tmp_path / "s.json", ledger)
            write_table(tmp_path / "t.csv", ledger)
            write_index(tmp_path / "i.html", pipeline, ledger)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    few = peak(10)
    many = min(peak(400), peak(400))  # Python's table of interned names may double once, by any size
    assert many - few < 400 * 1500 + 2**20


def test_a_time_lapse_needs_the_time_in_its_names(tmp_path, capsys):
    save_time_lapse(tmp_path / "film.ome.tif", [7, 8])
    text = 'inputs = "film.ome.tif"\noutput = "{name}.zarr"\n[settings]\ntime = "all"'
    assert run(tmp_path, text) == 2
    assert "{time}" in capsys.readouterr().err
    (tmp_path / "job.toml").write_text(text.replace("{name}", "t{time:03}"))
    assert main(["run", str(tmp_path / "job.toml"), "--dry-run"]) == 0
    assert re.findall(r"t\d+.zarr", capsys.readouterr().out) == ["t000.zarr", "t001.zarr"]
