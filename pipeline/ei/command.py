"""`infosweep ei`: the layers of a file of weights, or of a pretrained model on some data."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from pipeline.ei.measurement import FURTHER_COLUMNS
from pipeline.ei.model import NAMED_COLUMNS, measure_model, remarks_on
from pipeline.ei.weights_file import load_layers
from pipeline.errors import UserError
from pipeline.files import csv_bytes, replacing

PRINTED = (
    *("layer", "activation", "inputs", "outputs", "ei", "ei_stderr", "ei_per_output", "ei_shuffled"),
    *("ei_parts", "sensitivity", "degeneracy", "phi", "beyond_range", "method"),
)
WEIGHT_FILES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")


def run(
    name: str, data: Path | None, column: str | None, examples: int, csv: Path | None, pdf: Path | None, **options: Any
) -> None:
    """`options` are as for `measure_model`."""
    is_file = Path(name).is_file() or name.endswith(WEIGHT_FILES)
    if is_file and data:
        raise UserError(f"{name} holds weights alone, which cannot run on --data. Give the model's folder or name")
    if not is_file and not data:
        raise UserError(f"{name} is no file of weights. A pretrained model needs --data, which sets its units' ranges")
    pdf = pdf or (Path("ei.pdf") if data else None)
    _check_outputs(csv, pdf)
    try:
        torch.empty(0, device=options["device"])
    except (AssertionError, RuntimeError) as error:  # a build without CUDA asserts
        raise UserError(f"--device {options['device']}: {error}") from None

    if data:
        from pipeline.ei.pretrained import model_on

        model, batches, about = model_on(name, data, column, examples)
        table = measure_model(model.to(options["device"]), batches, **options)
        _print(table, PRINTED)
    else:
        model, left_out = load_layers(Path(name), options["layers"] or ())
        table = measure_model(model, None, options.pop("activation") or "sigmoid", **options)
        about = "A file of weights records no ranges, so all units of a layer share one."
        _print(table, (*PRINTED, "in_range", "out_range"))
        if any(a.out_features != b.in_features for a, b in pairwise(model.children())):
            print("In this order the layers' sizes do not chain, so check each one's in_range.")
        for reason, names in left_out.items():
            print(f"Left out, as {reason}: {', '.join(names)}")
    if csv:
        with replacing(csv) as file:
            file.write(csv_bytes(table.astype(object).where(table.notna(), None).to_dict("records")))
    if pdf:
        from pipeline.report.ei_model import model_pdf
        from pipeline.report.render import write_pdf

        write_pdf(pdf, lambda: model_pdf(table, name, about))
        print(f"Wrote {pdf}")


def _check_outputs(csv: Path | None, pdf: Path | None) -> None:
    """Before minutes of work."""
    if csv and csv.exists():
        held = csv.read_bytes() if csv.is_file() else b"a folder"
        columns = held.partition(b"\n")[0].decode(errors="replace").split(",")
        if held and columns not in ([*NAMED_COLUMNS], [*NAMED_COLUMNS, *FURTHER_COLUMNS]):
            raise UserError(f"{csv} is no table that this command wrote, so it is not replaced. Name another file")
    if pdf:
        from pipeline.report.render import check_replaceable

        check_replaceable(pdf)


def _print(table: pd.DataFrame, columns: tuple[str, ...]) -> None:
    shown = table[list(columns)].astype({"inputs": object, "outputs": object})
    print(shown.fillna(float("nan")).to_string(index=False, na_rep="-", float_format="{:.3f}".format))
    for remark in remarks_on(table):
        print(remark)
