import json
from pathlib import Path

import fsspec
import nibabel
import numpy as np
import pytest
import zarr
from batch.archives import files_in, outcomes, run, save_scans
from outputs.stacks import noisy_ball

import streamtrack
from streamtrack.batch.pipeline import Pipeline

HEAD = 'inputs = "scans/*.nii"\noutput = "out/{name}.zarr"\n'


def test_a_run_passes_bad_files_and_the_next_does_only_what_is_left(tmp_path, capsys):
    save_scans(tmp_path, "scans/a.nii", "scans/b.nii", "scans/c.nii")
    sound = (tmp_path / "scans/b.nii").read_bytes()
    (tmp_path / "scans/b.nii").write_bytes(sound[:5000])
    text = HEAD + '[settings]\nsigma = 1.2\n[[override]]\nmatch = "scans/c*"\nsigma = 2\naxis = "y"\n'
    assert run(tmp_path, text) == 1
    assert outcomes(tmp_path) == ["tracked", "failed", "tracked"]
    assert "truncated" in outcomes(tmp_path, "error")[1]
    log = capsys.readouterr()
    assert "[2/3] FAILED" in log.out
    assert not {"\x1b", "\r"} & set(log.out + log.err)
    for name, options in {"a": {"sigma": 1.2}, "c": {"sigma": 2, "axis": "y"}}.items():
        expected = streamtrack.track(tmp_path / f"scans/{name}.nii", **options).contour
        np.testing.assert_array_equal(streamtrack.open_result(tmp_path / f"out/{name}.zarr").contour, expected)
    assert outcomes(tmp_path, "contour_voxels")[2] == np.count_nonzero(expected) > 0

    (tmp_path / "scans/b.nii").write_bytes(sound)
    before = files_in(tmp_path / "out/a.zarr")
    assert run(tmp_path, text) == 0
    assert outcomes(tmp_path) == ["skipped", "tracked", "skipped"]
    assert files_in(tmp_path / "out/a.zarr") == before

    changed = text.replace("sigma = 2", "sigma = 1.5")
    assert run(tmp_path, changed) == 1
    assert outcomes(tmp_path) == ["skipped", "skipped", "failed"]
    assert run(tmp_path, changed, "--overwrite") == 0
    assert outcomes(tmp_path) == ["skipped", "skipped", "tracked"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD.replace("inputs", "input"), "did you mean 'inputs'"),
        (HEAD + "[settings]\nsigam = 1", "did you mean 'sigma'"),
        (HEAD + '[[override]]\nmatch = "scans/b.nii"\nspaceing = [1, 1, 1]', "did you mean 'spacing'"),
        (HEAD + 'command = "segmnet"', "choose one of track, segment, follow"),
        (HEAD + "[settings]\ndiameter = 9", 'command = "segment"'),
        (HEAD + 'table = "all.csv"', "a table lists objects"),
        (HEAD + 'table = "all.xlsx"', "cannot tell what to write"),
        (HEAD + 'index = "all.txt"', "end it in .html"),
        (HEAD + 'exports = ["mask.nii"]', "would both be written to"),
        (HEAD + 'exports = ["scans/{name}.nii"]', "which the pipeline reads"),
        (HEAD + 'exports = [{file = "{name}.stl", largets = 1}]', "did you mean 'largest'"),
        (HEAD + 'exports = ["s3://bucket/{name}.nii"]', "give a local path"),
        (HEAD + 'exports = ["out\\new{name}.nii"]', "backslash"),
        (HEAD + '[settings]\ntime = "every"', 'or "all"'),
        (HEAD + 'exports = [{file = "{name}.stl", largest = 0}]', "1 or more"),
        (HEAD + 'exports = [{file = "{name}.csv", intensity = "b.tif"}]', "give true"),
        (HEAD + "sigma = 1", "move it under [settings]"),
        (HEAD + '[settings]\nsummary = "s.json"', "move it above [settings]"),
        (HEAD + '[override]\nmatch = "scans/b.nii"', "[[override]]"),
        (HEAD + "[[override]]\nsigma = 1", "match is missing"),
        (HEAD + '[[override]]\nmatch = "b.nii"', "matches none of the inputs"),
        (HEAD + '[[override]]\nmatch = ["scans/a.nii", "b.nii"]', "matches none of the inputs"),
        (HEAD + '[[override]]\nmatch = "scans/b.nii"\nsigma = -1', "b.nii: sigma is"),
        (HEAD + '[[override]]\nmatch = "scans/b.nii"\noutput = "out/A.zarr"', "would both be written to"),
        (HEAD + '[[override]]\nmatch = "scans/b.nii"\noutput = "out/a.zarr/b"', "inside the result"),
        (HEAD + '[settings]\ncalibration = "out/{nme}.zarr"', "no placeholder {nme}"),
        (HEAD + 'summary = "scans/a.nii"', "which the pipeline reads"),
        (HEAD.replace("{name}", "{parent}"), "would both be written to"),
        (HEAD.replace("*.nii", "*.tif"), "matches nothing"),
        ('inputs = []\noutput = "a"', "inputs is"),
        ('inputs = "scans/*"', "output is missing"),
        (HEAD + "[settings]\nsigma = 1,5", "line 4"),
    ],
)
def test_a_bad_pipeline_is_refused_before_any_work(tmp_path, capsys, text, message):
    save_scans(tmp_path, "scans/a.nii", "scans/b.nii")
    assert run(tmp_path, text) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.toml", "scans"]


def test_names_come_from_the_inputs_whatever_their_folders_are_called(tmp_path, monkeypatch):
    folder = tmp_path / "étude [2]*"
    names = ["raw/p 1/t1.v2.NII.GZ", "raw/p 1/._t1.v2.NII.GZ", "raw/p2/day/{name}.ome.tif", "extra [1].nii"]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    text = 'inputs = ["raw/**/*.*", "raw/p2/*/*.tif", "extra [1].nii"]\r\noutput = "../o/{path}.zarr"\r\n'
    (folder / "job.toml").write_text(text + '[settings]\r\nmask = "m/{parent}-{name}.tif"', encoding="utf-8-sig")
    monkeypatch.chdir(tmp_path)
    jobs = list(Pipeline.read(Path(folder.name, "job.toml"), {}))
    assert [Path(job.source) for job in jobs] == [folder / names[at] for at in (0, 2, 3)]
    assert [Path(job.output) for job in jobs] == [
        tmp_path / f"o/{name}.zarr" for name in ("p 1/t1.v2", "p2/day/{name}", "extra [1]")
    ]
    assert Path(jobs[0].options.selection.mask) == folder / "m/p 1-t1.v2.tif"


def test_an_override_finds_a_name_whose_accent_is_stored_apart(tmp_path):
    save_scans(tmp_path, "scans/e\N{COMBINING ACUTE ACCENT}.nii")
    (tmp_path / "job.toml").write_text(HEAD + '[[override]]\nmatch = "scans/é.nii"\ncontrast = 7', encoding="utf-8")
    assert [job.options.settings.contrast for job in Pipeline.read(tmp_path / "job.toml", {})] == [7]


def test_results_beside_their_inputs_do_not_become_inputs(tmp_path):
    zarr.save_array(tmp_path / "a.zarr", noisy_ball())
    text = 'inputs = "*.zarr"\noutput = "{name}-contours.zarr"\n[settings]\nsigma = 1.2'
    assert run(tmp_path, text) == run(tmp_path, text) == 0
    assert outcomes(tmp_path) == ["skipped"]


def test_urls_are_matched_and_their_credentials_are_not_recorded(tmp_path, capsys):
    save_scans(tmp_path, "a.nii")
    memory = fsspec.filesystem("memory")
    memory.put_file(tmp_path / "a.nii", f"/{tmp_path.name}/p1/a.nii")
    inputs = [f"memory://{tmp_path.name}/*/*.nii", "memory://user:hunter2@lost/b.nii?key=hunter2"]
    assert run(tmp_path, f'inputs = {inputs}\noutput = "{{path}}.zarr"\n[settings]\nsigma = 1.2') == 1
    memory.rm(f"/{tmp_path.name}", recursive=True)
    assert outcomes(tmp_path) == ["tracked", "failed"]
    assert streamtrack.open_result(tmp_path / "p1/a.zarr").contour.any()
    assert "hunter2" not in "".join(capsys.readouterr()) + (tmp_path / "job.summary.json").read_text()


def test_a_dry_run_lists_the_jobs_and_writes_nothing(tmp_path, capsys):
    save_scans(tmp_path, "scans/a.nii")
    assert run(tmp_path, HEAD, "--dry-run") == 0
    assert capsys.readouterr().out == f"{tmp_path / 'scans/a.nii'} -> {tmp_path / 'out/a.zarr'}\n"
    assert len(files_in(tmp_path)) == 2


@pytest.mark.parametrize("edit", [lambda text: text.replace("tracked", "checked", 1), lambda text: "id,area\n"])
def test_an_edited_summary_is_replaced_only_when_asked(tmp_path, command, pores, edit):
    nibabel.Nifti1Image(pores((4, 20, 20)), np.eye(4)).to_filename(tmp_path / "a.nii")
    (tmp_path / "job.toml").write_text('inputs = "a.nii"\noutput = "a.zarr"')
    summary = tmp_path / "job.summary.json"
    assert command("run", tmp_path / "job.toml")[0] == command("run", tmp_path / "job.toml")[0] == 0
    edited = edit(summary.read_text())
    summary.write_text(edited)
    assert command("run", tmp_path / "job.toml")[0] == 2 and summary.read_text() == edited
    assert command("run", tmp_path / "job.toml", "--overwrite")[0] == 0 and summary.read_text() != edited


def test_a_summary_of_the_first_release_is_replaced(tmp_path):
    save_scans(tmp_path, "scans/a.nii")
    earlier = {"about": "a pipeline's summary, written by streamtrack", "counts": {}, "inputs": []}
    (tmp_path / "job.summary.json").write_text(json.dumps(earlier, indent=1) + "\n")
    assert run(tmp_path, HEAD + "[settings]\nsigma = 1.2") == 0
    assert outcomes(tmp_path) == ["tracked"]
