"""`infosweep init`: a folder with git, DVC, the stages and params.yaml."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from pipeline import params
from pipeline.errors import UserError
from pipeline.layout import TEMPLATE

IGNORED = (
    "__pycache__/",
    "/.infosweep/",
    "/data/fingerprints/",
    "/data/prepared/",
    "/results/",
    "/reports/report.pdf",
    "/reports/claims.json",
    "/reports/figures/",
    "/mlflow.db*",
    "/mlartifacts/",
)
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def preset_params(preset: str, assignments: Sequence[str] = ()) -> Any:
    """params.yaml with its comments, under a preset and then KEY=VALUE assignments."""
    yaml = YAML()
    yaml.preserve_quotes = True
    document = yaml.load(TEMPLATE / "params.yaml")
    _overlay(document, yaml.load(TEMPLATE / "presets" / f"{preset}.yaml"))
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, not {assignment!r}")
        *parents, last = key.strip().split(".")
        block = document
        for parent in parents:
            block = block.setdefault(parent, {})
            if not isinstance(block, dict):
                raise UserError(f"--set {key}: {parent} has no settings inside it")
        try:
            block[last] = yaml.load(text) if text.strip() not in ("", ",") else text.strip()
        except YAMLError:
            raise UserError(f"--set {key}: {text!r} is not valid YAML") from None
    return document


def create(folder: Path, preset: str, assignments: Sequence[str], data: Path | None, label: str | None) -> None:
    for name in ("params.yaml", "dvc.yaml", "stages"):
        if (folder / name).exists():
            raise UserError(f"{folder / name} exists already; nothing was changed")
    if label is not None and data is None:
        raise UserError("--label needs --data")
    document, yaml = preset_params(preset, assignments), YAML()
    yaml.width = 200
    source = document.get("data", {})
    if data is not None:
        source["path"], source["label"] = str(data), label or ""
    settings = params.checked(document)["data"]
    pipeline = yaml.load(TEMPLATE / "dvc.yaml")
    if settings["path"]:
        source["path"] = _seen_from(folder, settings["path"])
        pipeline["stages"]["prepare"]["deps"].append("${data.path}")
    elif settings["mnist"] not in ("bundled", "download"):
        source["mnist"] = _seen_from(folder, settings["mnist"])

    folder.mkdir(parents=True, exist_ok=True)
    yaml.indent(sequence=4, offset=2)
    yaml.dump(document, folder / "params.yaml")
    yaml.dump(pipeline, folder / "dvc.yaml")
    shutil.copytree(TEMPLATE / "stages", folder / "stages", ignore=shutil.ignore_patterns("__pycache__"))
    _start_repository(folder)


def _overlay(base: Any, changes: Any) -> None:
    for key, value in changes.items():
        if isinstance(value, dict):
            _overlay(base[key], value)
        else:
            base[key] = value


def _seen_from(folder: Path, typed: str) -> str:
    """Data stays where it is. Inside the workspace its path is relative, so that the two move together."""
    path = Path(typed).expanduser().resolve()
    if not path.exists():
        raise UserError(f"{typed} does not exist")
    if folder.resolve().is_relative_to(path):
        raise UserError(f"the workspace cannot lie inside its data, {typed}")
    return str(path.relative_to(folder.resolve()) if path.is_relative_to(folder.resolve()) else path)


def _start_repository(folder: Path) -> None:
    def run(*command: str) -> None:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"`{' '.join(command)}` failed: {done.stderr.strip() or done.stdout.strip()}")

    run("git", "init", "--quiet")
    if not (folder / ".dvc").exists():
        run(sys.executable, "-c", "from dvc.repo import Repo; Repo.init()")  # the command would send analytics
        (folder / ".dvc" / "config").write_text(DVC_CONFIG)
    for name, lines in ((".gitignore", IGNORED), (".dvcignore", ("__pycache__", "/.infosweep", "/mlartifacts"))):
        with (folder / name).open("a") as file:
            file.write("\n" + "\n".join(lines) + "\n")
    # `dvc exp run` needs a commit, and commits need an author.
    for key, value in (("user.name", "infosweep"), ("user.email", "infosweep@localhost")):
        if subprocess.run(["git", "config", key], cwd=folder, capture_output=True).returncode:
            run("git", "config", key, value)
    files = (".dvc/config", ".dvc/.gitignore", ".dvcignore", ".gitignore", "dvc.yaml", "params.yaml", "stages")
    run("git", "add", *files)
    run("git", "commit", "--quiet", "--message", "Start an infosweep workspace", "--", *files)
