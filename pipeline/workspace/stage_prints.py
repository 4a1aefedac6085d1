"""For each stage, a file that changes with all that DVC cannot watch: code, defaults, data and the store."""

import uuid
from collections.abc import Iterator

from pipeline.data.prepared import Prepared
from pipeline.data.settings import DataSettings
from pipeline.errors import UserError
from pipeline.files import files_in, read_json
from pipeline.fingerprint import PACKAGE, code_fingerprint, digest
from pipeline.layout import FINGERPRINTS, PREPARED, RESULTS, located, store_folder
from pipeline.settings import plain
from pipeline.studies import STUDIES
from pipeline.sweep.store import Store
from pipeline.tracking.outbox import Sweep
from pipeline.user_code import fingerprint_of
from pipeline.workspace.own_runs import own_runs
from pipeline.workspace.params import Params


def write_stage_prints(settings: Params, sweeps: list[Sweep]) -> None:
    prints = {"prepare": [code_fingerprint("pipeline.data.prepare"), plain(settings.data), _source(settings.data)]}
    # A section names its figures' module without importing it, so the report's whole folder counts.
    drawing = [f"pipeline.report.{path.stem}" for path in sorted((PACKAGE / "report").glob("[!_]*.py"))]
    prints["report"] = [*map(code_fingerprint, drawing), (PACKAGE / "report" / "report.typ").read_text("utf-8")]
    prints["report"].append(plain(settings.report))
    for name, study in STUDIES.items():
        prints["report"].append(code_fingerprint(study.section.module))
        prints[name] = [code_fingerprint(code.module) for code in (study.plan, study.compute, study.summarise)]
        prints[name].append(plain(settings.studies[name]))
    for key, code in settings.codes().items():
        block = key.partition(".")[0]
        try:
            prints["prepare" if block == "data" else block].append(fingerprint_of(code))
        except UserError as error:
            raise UserError(f"params.yaml: {key}: {error}") from None
    for stage in _with_other_weights(settings):
        prints[stage].append(uuid.uuid4().hex)
    for sweep in sweeps:
        if damaged := sum(map(Store(store_folder(sweep["study"])).is_damaged, sweep["runs"])):
            print(f"{sweep['study']}: damaged runs in the store: {damaged}")
            prints[sweep["study"]].append(uuid.uuid4().hex)  # so that its stage computes them again
    FINGERPRINTS.mkdir(parents=True, exist_ok=True)
    for stage, parts in prints.items():
        (FINGERPRINTS / stage).write_text(digest(parts) + "\n")


def _with_other_weights(settings: Params) -> Iterator[str]:
    """The stages for which the same code of the user's now builds other modules, as it does from a changed file."""
    if not (settings.codes() and (PREPARED / "about.json").exists()):
        return
    from pipeline.data.embedding import has_changed

    datasets = Prepared.read(PREPARED, settings.data.embed)
    if has_changed(datasets["main"].encoding, settings.data.embed):
        yield "prepare"
    for name in STUDIES:
        record = RESULTS / name / "sweep.json"
        before = read_json(record).get("starts", {}) if record.exists() else {}
        try:
            starts = [start for run in own_runs(name, settings, datasets) or () for start in run.starts]
        except UserError:
            starts = []
            yield name  # whose stage then says why, unless it was the data that changed
        if any(before.get(start.origin, start.contents) != start.contents for start in starts):
            yield name


def _source(data: DataSettings) -> list[tuple[str, int, int]]:
    """Sizes and times of its files. They are no DVC dependency, since their paths may be empty."""
    watched = []
    for key, typed in data.files().items():
        source = located(typed)
        if not source.exists():
            choices = " It must be bundled, download or a folder." if key == "mnist" else ""
            raise UserError(f"params.yaml: data.{key}: {typed} does not exist.{choices}")
        files = [source / name for name in files_in(source)] if source.is_dir() else [source]
        watched += [(str(path.relative_to(source)), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in files]
    return watched
