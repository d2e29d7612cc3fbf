"""The tutorial's commands and code, run as they are printed."""

import re
import shlex
from pathlib import Path

import pytest

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_the_tutorial_leads_to_a_measured_mesh(command, tmp_path, monkeypatch):
    pytest.importorskip("trimesh")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            status, _, error = command(*shlex.split(line)[1:])
            assert status == 0, f"{line}: {error}"
    assert names["mesh"].volume == pytest.approx(names["ball"]["volume"], rel=0.01)
    assert names["mesh"].euler_number == 2
