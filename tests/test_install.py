import shutil
import subprocess
import sys
import zipfile

import pytest
from workspaces import ROOT, VIB_ONLY, Workspace


@pytest.mark.long
def test_a_wheel_built_from_the_sdist_holds_all_that_a_workspace_needs(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-d", tmp_path, "-t"]
    subprocess.run([*build, "sdist"], cwd=ROOT, check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.tar.gz")), tmp_path / "source", filter="data")
    (source,) = (tmp_path / "source").iterdir()
    assert (source / "stages/vib.py").exists()
    subprocess.run([*build, "wheel"], cwd=source, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    study = Workspace(tmp_path)
    study.env["PYTHONPATH"] = str(site)
    assert str(site) in study.run("python", "-c", "import pipeline; print(pipeline.__file__)").stdout
    off = [word for text in (*VIB_ONLY, "vib.enabled=false") for word in ("--set", text)]
    study.run("infosweep", "init", "study", "--preset", "smoke", *off)
    study.path /= "study"
    study.repro()
    assert (study.path / "reports/report.pdf").read_bytes().startswith(b"%PDF")
