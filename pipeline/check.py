"""The first stage, which always runs: it checks the params and tells DVC whose code has changed."""

import re
import uuid
from pathlib import Path

from pipeline import params
from pipeline.errors import UserError
from pipeline.fingerprint import closure, code_fingerprint, digest
from pipeline.layout import FINGERPRINTS, STUDIES, TEMPLATE, located
from pipeline.sweep.store import Store
from pipeline.tracking import delivery, outbox
from pipeline.workspace.migration import migrate


def check() -> None:
    settings = params.load()
    migrate()
    prints = {study: [code_fingerprint(f"pipeline.{study}.{part}") for part in ("runs", "study")] for study in STUDIES}
    prints["views"] += [_custom_print(name, family["function"]) for name, family in settings["views"]["custom"].items()]
    prints["prepare"] = [code_fingerprint("pipeline.data.prepare"), _source_print(settings["data"])]
    prints["report"] = [code_fingerprint("pipeline.report.build"), digest((TEMPLATE / "report.typ").read_text("utf-8"))]
    for sweep in outbox.post_results():
        study = sweep["study"]
        if damaged := sum(map(Store(study).is_damaged, sweep["runs"])):
            print(f"{study}: damaged runs in the store: {damaged}")
            prints[study].append(uuid.uuid4().hex)  # so that DVC reruns the stage, which computes them again
    FINGERPRINTS.mkdir(parents=True, exist_ok=True)
    for stage, parts in prints.items():
        (FINGERPRINTS / stage).write_text(" ".join(parts) + "\n")
    delivery.flush()


def _custom_print(family: str, function: str) -> str:
    module, name = function.split(":")
    path = closure(module, Path()).get(module)
    if path is None or not re.search(rf"\b{name}\b", path.read_text("utf-8")):
        raise UserError(
            f"params.yaml: views.custom.{family}.function: the workspace has no {module}.py that defines {name}"
        )
    return code_fingerprint(module, Path())


def _source_print(data: params.Params) -> str:
    """Sizes and times of the source's files. They are no DVC dependency, since their paths may be empty."""
    watched = []
    for key, typed in params.data_files(data).items():
        source = located(typed)
        if not source.exists():
            choices = " It must be bundled, download or a folder." if key == "mnist" else ""
            raise UserError(f"params.yaml: data.{key}: {typed} does not exist.{choices}")
        files = sorted(path for path in source.rglob("*") if path.is_file()) if source.is_dir() else [source]
        watched += [(str(path.relative_to(source)), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in files]
    return digest(watched)
