"""Reads params.yaml, and checks every key, type and value."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.data.settings import DataSettings
from pipeline.deferred import Code
from pipeline.errors import UserError
from pipeline.report.settings import ReportSettings
from pipeline.settings import Common, check_names, codes_in, parse, plain
from pipeline.studies import STUDIES
from pipeline.study import check_size
from pipeline.sweep.settings import Cluster
from pipeline.workspace.yaml_text import read_yaml

BLOCKS = {"data": DataSettings, "cluster": Cluster} | {name: study.settings for name, study in STUDIES.items()}
BLOCKS["report"] = ReportSettings


@dataclass(frozen=True)
class Params:
    common: Common
    data: DataSettings
    cluster: Cluster
    report: ReportSettings
    studies: Mapping[str, Any]

    def codes(self) -> dict[str, Code]:
        """The user's functions, by their keys."""
        return codes_in({"data": self.data, **self.studies})


def defaults() -> dict[str, Any]:
    return plain(Common()) | {name: plain(kind()) for name, kind in BLOCKS.items()}


def load(path: Path = Path("params.yaml")) -> Params:
    return checked(read_yaml(path.read_text("utf-8", "replace"), str(path)) or {})


def checked(raw: Any) -> Params:
    try:
        if not isinstance(raw, Mapping):
            raise UserError("the file must hold named settings")
        check_names(raw, defaults())
        common = parse(Common, {key: value for key, value in raw.items() if key not in BLOCKS})
        blocks = {name: parse(kind, raw.get(name, {}), name) for name, kind in BLOCKS.items()}
        for name in STUDIES:
            check_size(name, blocks[name], common)
    except UserError as error:
        raise UserError(f"params.yaml: {error}") from None
    return Params(common, blocks.pop("data"), blocks.pop("cluster"), blocks.pop("report"), blocks)
