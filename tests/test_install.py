import subprocess
import sys
import zipfile

from workspaces import ROOT, VIB_ONLY, Workspace


def test_a_wheel_holds_all_that_a_workspace_needs(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    study = Workspace(tmp_path)
    study.env["PYTHONPATH"] = str(site)
    assert str(site) in study.run("python", "-c", "import pipeline; print(pipeline.__file__)").stdout
    off = [word for text in (*VIB_ONLY, "vib.enabled=false") for word in ("--set", text)]
    study.run("infosweep", "init", "study", "--preset", "smoke", *off)
    study.path /= "study"
    study.repro()
    assert (study.path / "reports/report.pdf").read_bytes().startswith(b"%PDF")
