"""`infosweep init`: a folder with git, DVC, the stages and params.yaml."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pipeline.errors import UserError
from pipeline.layout import TEMPLATE
from pipeline.workspace import params
from pipeline.workspace.migration import complete
from pipeline.workspace.outputs import WRITTEN, gitignores
from pipeline.workspace.pipeline_files import pipeline_files
from pipeline.workspace.yaml_text import read_yaml

TAKEN = ("params.yaml", "dvc.yaml", "dvc.lock", "stages", "mlflow.db", "mlartifacts", *map(str, WRITTEN))
IGNORED = ("__pycache__/", "/.infosweep/", "/mlflow.db*", "/mlartifacts/")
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
        block[last] = text.strip() if text.strip() in ("", ",") else read_yaml(text, f"--set {key}", keep_comments=True)
    return document


def create(folder: Path, preset: str, assignments: Sequence[str], data: Mapping[str, str | None]) -> None:
    """`data` has the settings of that block which were given as options, and None for the others."""
    if taken := [name for name in TAKEN if _holds_something(folder / name)]:
        raise UserError(
            f"{folder / taken[0]} exists already, and a workspace keeps its own there; nothing was changed. "
            f"Give a new folder, such as {folder / 'study'}"
        )
    given = {key: value for key, value in data.items() if value is not None}
    document, yaml = preset_params(preset, assignments), YAML()
    yaml.width = 200
    params.checked(document)
    document["data"].update(given)
    settings = params.checked(document).data
    if given and not settings.path:
        raise UserError(f"--{next(iter(given)).replace('_', '-')} needs --data")
    for key, typed in settings.files().items():
        document["data"][key] = _seen_from(folder, typed)

    (folder / "stages").mkdir(parents=True, exist_ok=True)
    yaml.indent(sequence=4, offset=2)
    yaml.dump(document, folder / "params.yaml")
    for name, text in pipeline_files().items():
        (folder / name).write_text(text, "utf-8")
    _start_repository(folder)


def _holds_something(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else os.path.lexists(path)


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
        run(sys.executable, "-P", "-c", "from dvc.repo import Repo; Repo.init()")  # the command would send analytics
        (folder / ".dvc" / "config").write_text(DVC_CONFIG)
    for name, lines in ((".gitignore", IGNORED), (".dvcignore", ("__pycache__", "/.infosweep", "/mlartifacts"))):
        with (folder / name).open("a") as file:
            file.write("\n" + "\n".join(lines) + "\n")
    complete(folder)
    # `dvc exp run` needs a commit, and commits need an author.
    for key, value in (("user.name", "infosweep"), ("user.email", "infosweep@localhost")):
        if subprocess.run(["git", "config", key], cwd=folder, capture_output=True).returncode:
            run("git", "config", key, value)
    files = (".dvc/config", ".dvc/.gitignore", ".dvcignore", ".gitignore", "dvc.yaml", "params.yaml", "stages")
    run("git", "add", *files)
    run("git", "add", "--force", *(beside := list(map(str, gitignores()))))
    run("git", "commit", "--quiet", "--message", "Start an infosweep workspace", "--", *files, *beside)
