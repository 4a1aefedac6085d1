"""The files that the stages write. Whatever else lies beside them is the user's, and is never touched.

DVC empties an output folder before its stage runs, and `dvc exp run` checks it out by force even earlier. So
dvc.yaml marks the outputs `persist`, .dvcignore hides all names but these from DVC, and stages clear their own.
"""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pipeline.errors import UserError
from pipeline.files import replacing
from pipeline.layout import FINGERPRINTS, METRICS, PREPARED, REPORTS, RESULTS, state
from pipeline.studies import STUDIES
from pipeline.study import Plot

DATASETS = ("main", "small", "iris", "coloured", "regimes", "mixtures", "pictures")
MATTER_TABLES = ("datasets", "claims", "rules", "settings", "provenance")
# Users also convert figures themselves, under the same names. So DVC never sees these, and foreign ones are let be.
CONVERTED = (".svg", ".png")


def plot_file(study: str, plot: Plot) -> Path:
    return REPORTS / "tables" / f"plot-{study}-{plot.curve}.csv"


_FIGURES = [f"{name}-{figure}" for name, study in STUDIES.items() for figure in study.figures]
_TABLES = [*MATTER_TABLES, *(f"{name}-{table}" for name, study in STUDIES.items() for table in study.tables)]
FOLDERS = {
    PREPARED: ["about.json", "splits.csv", *(f"{name}.npz" for name in DATASETS)],
    **{RESULTS / name: ["sweep.json", "runs.csv", *study.files] for name, study in STUDIES.items()},
    REPORTS / "figures": [figure + suffix for figure in _FIGURES for suffix in (".pdf", *CONVERTED)],
    REPORTS / "tables": [
        *(f"{table}.{kind}" for table in _TABLES for kind in ("csv", "tex")),
        *(plot_file(name, plot).name for name, study in STUDIES.items() for plot in study.plots),
    ],
}
OUTPUTS = {
    "prepare": [PREPARED],
    **{study: [RESULTS / f"{study}.csv", RESULTS / study, METRICS / f"{study}.json"] for study in STUDIES},
    "report": [REPORTS / "report.pdf", REPORTS / "claims.json", REPORTS / "figures", REPORTS / "tables"],
}
WRITTEN = (FINGERPRINTS, *(output for outputs in OUTPUTS.values() for output in outputs))


def ignore_rules() -> list[str]:
    """The lines of .dvcignore that leave DVC only our own names in each output folder."""
    rules = []
    for folder, names in FOLDERS.items():
        names = [name for name in names if not name.endswith(CONVERTED)]
        rules += [f"/{folder.as_posix()}/*", *(f"!/{folder.as_posix()}/{name}" for name in names)]
    return rules


def gitignores() -> dict[Path, list[str]]:
    """One beside the outputs of each folder. `dvc exp apply` removes a whole folder in which git tracks nothing."""
    files: dict[Path, list[str]] = {}
    for path in WRITTEN:
        if path.parent != METRICS:
            files.setdefault(path.parent / ".gitignore", []).append(f"/{path.name}")
    return files


def stage_files(stage: str, root: Path = Path()) -> list[Path]:
    """The files under `root` that bear a name which the stage writes, relative to it."""
    patterns = []
    for output in OUTPUTS[stage]:
        patterns += [output / name for name in FOLDERS[output]] if output in FOLDERS else [output]
    return [path.relative_to(root) for pattern in patterns for path in sorted(root.glob(pattern.as_posix()))]


@contextmanager
def drafting() -> Iterator[Path]:
    """An empty folder, in which outputs are laid out as in the workspace until `publish` moves them there."""
    (state() / "drafts").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=state() / "drafts") as draft:
        yield Path(draft)


def publish(draft: Path, *stages: str) -> None:
    """Replaces the stages' outputs by the draft's, or changes nothing if one of them is not ours to replace."""
    old = [path for stage in stages for path in stage_files(stage)]
    new = [path for stage in stages for path in stage_files(stage, draft)]
    if unlisted := {path.relative_to(draft) for path in draft.rglob("*") if path.is_file()} - set(new):
        raise RuntimeError(f"{sorted(unlisted)} must be listed among their study's files or figures")
    foreign = not_ours(old)
    if others := [path for path in foreign if path in new or path.suffix not in CONVERTED]:
        raise UserError(
            f"infosweep did not write {', '.join(map(str, others))} as it is now, and will not replace it. "
            "Rename or delete it, and run the command again. Finished runs are kept"
        )
    _remember(_md5(draft / path) for path in new)
    for path in set(old) - set(foreign):
        path.unlink()
    for folder in (output for stage in stages for output in OUTPUTS[stage]):
        (folder if folder in FOLDERS else folder.parent).mkdir(parents=True, exist_ok=True)
    for path in new:
        shutil.move(draft / path, path)


def publish_files(files: Mapping[Path, bytes], stage: str) -> None:
    with drafting() as draft:
        for path, content in files.items():
            with replacing(draft / path) as file:
                file.write(content)
        publish(draft, stage)


def not_ours(paths: Iterable[Path]) -> list[Path]:
    """Those whose content no stage has written, here or in the workspace that DVC or git fetched it from."""
    recorded = "".join(path.read_text("utf-8") for path in (_ledger(), Path("dvc.lock")) if path.exists())
    sums = {path: _md5(path) for path in paths}
    unknown = {path: md5 for path, md5 in sums.items() if md5 not in recorded}
    if not unknown:
        return []
    asked = subprocess.run([sys.executable, "-P", "-m", "dvc", "cache", "dir"], capture_output=True, text=True)
    cache = Path(asked.stdout.strip()) / "files" / "md5"
    return [path for path, md5 in unknown.items() if not (cache / md5[:2] / md5[2:]).exists()]


def _ledger() -> Path:
    return state() / "written"


def _remember(sums: Iterable[str]) -> None:
    with _ledger().open("a") as ledger:
        ledger.write("".join(f"{md5}\n" for md5 in sums))


def _md5(path: Path) -> str:
    """The sum by which DVC knows a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
