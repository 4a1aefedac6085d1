"""Brings a workspace's own files up to date. In format 1, dvc.yaml lets DVC empty its outputs, and has no plots."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pipeline.errors import UserError
from pipeline.files import replacing
from pipeline.layout import REPORTS
from pipeline.workspace import params
from pipeline.workspace.outputs import OUTPUTS, gitignores, ignore_rules, not_ours
from pipeline.workspace.pipeline_files import plots
from pipeline.workspace.yaml_text import read_yaml

TABLES = REPORTS / "tables"
IGNORE_HEADING = "# Any other file in these folders is yours: DVC neither records nor removes it."


def migrate() -> None:
    complete(Path())
    if not Path("dvc.yaml").exists():
        return
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 200, True
    yaml.indent(sequence=4, offset=2)
    pipeline = yaml.load(Path("dvc.yaml"))
    stages = {name: stage for name, stage in pipeline["stages"].items() if name in OUTPUTS}
    cleared = [output for name, stage in stages.items() for output in _make_persistent(stage, OUTPUTS[name])]
    if not (_add_tables(pipeline) or cleared):
        return
    if "${data.path}" in (watched := stages.get("prepare", {}).get("deps", [])):
        watched.remove("${data.path}")  # the check stage watches the data, and an empty path would be the workspace
    with replacing(Path("dvc.yaml")) as file:
        yaml.dump(pipeline, file)
    print("Updated dvc.yaml and the ignore files for this version of infosweep. Commit them.")

    # The DVC that runs this stage still follows the file as it was.
    if others := not_ours(path for output in cleared for path in (output, *output.rglob("*")) if path.is_file()):
        raise UserError(f"this run would have deleted {others[0]}. Run the command again: the next one will not")


def complete(folder: Path) -> None:
    """Appends what DVC needs and the files lack, and notes which Python the stages can fall back on."""
    theirs = _keeps_own_tables(folder)
    rules = [rule for rule in ignore_rules() if not (theirs and TABLES.as_posix() in rule)]
    _append_missing(folder / ".dvcignore", [IGNORE_HEADING, *rules])
    for path, lines in gitignores().items():
        _append_missing(folder / path, [line for line in lines if not (theirs and line == f"/{TABLES.name}")])
    settings = folder / "params.yaml"
    text = settings.read_text("utf-8", "replace")
    written = read_yaml(text, str(settings)) or {}
    # DVC refuses a stage whose top-level key is missing. Nothing can follow a file that is in braces as a whole.
    keys = {key: value for key, value in params.defaults().items() if key not in written and key != "cluster"}
    if not text.lstrip().startswith("{"):
        _append_missing(settings, [f"{key}: {json.dumps(value)}" for key, value in keys.items()])
    with replacing(folder / ".infosweep" / "python") as record:
        record.write(sys.executable.encode())


def _append_missing(path: Path, lines: list[str]) -> None:
    text = path.read_text("utf-8", "replace") if path.exists() else ""
    if missing := [line for line in lines if line not in text.splitlines()]:
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write("\n".join(["", *missing, ""] if text else [*missing, ""]))


def _keeps_own_tables(folder: Path) -> bool:
    """Then the report writes its tables beside the user's, and the folder is hidden from neither git nor DVC."""
    listed = "".join(path.read_text("utf-8", "replace") for path in folder.glob("dvc.yaml"))
    return (folder / TABLES).exists() and not re.search(rf"- {TABLES.as_posix()}:\s+{{?\s*persist", listed)


def _add_tables(pipeline: dict[str, Any]) -> bool:
    """Gives the report its tables and plots, once."""
    outs = pipeline["stages"].get("report", {}).get("outs")
    if outs is None or TABLES.as_posix() in str(outs) or _keeps_own_tables(Path()):
        return False
    outs.append({TABLES.as_posix(): {"persist": True}})
    outs.fa.set_block_style()
    pipeline["plots"] = [*(pipeline.get("plots") or []), *({path: options} for path, options in plots().items())]
    return True


def _make_persistent(stage: dict[str, Any], ours: list[Path]) -> list[Path]:
    """Returns the outputs that were not."""
    changed = []
    for entries in (stage.get("outs", []), stage.get("metrics", [])):
        for position, entry in enumerate(entries):
            name = entry if isinstance(entry, str) else next(iter(entry))
            options = {} if isinstance(entry, str) else entry[name]
            if Path(name) in ours and not options.get("persist"):
                entries[position] = {name: {**options, "persist": True}}
                entries.fa.set_block_style()
                changed.append(Path(name))
    return changed
