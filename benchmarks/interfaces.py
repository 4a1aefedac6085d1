"""Every stage, command and library call, on small and large inputs."""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
import torch
from safetensors.torch import save_file
from torch import nn

from benchmarks.commands import run, workspace
from benchmarks.timing import timed
from pipeline import ei, mi, vib
from pipeline.studies import STUDIES


def stages(label: str, folder: Path) -> None:
    costs = {stage: run(folder, "dvc", "repro", stage) for stage in ("prepare", *STUDIES, "report")}
    print(
        f"{label}: {sum(cost.seconds for cost in costs.values()):.0f} s in all; "
        + "; ".join(f"{s} {c}" for s, c in costs.items())
    )
    print(f"{label}: a second `dvc repro` {run(folder, 'dvc', 'repro').seconds:.1f} s", flush=True)


def table(path: Path, rows: int) -> pd.DataFrame:
    """100 columns, and five classes that no plane parts."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 8)) @ random.normal(size=(8, 100)) + random.normal(size=(rows, 100))
    frame = pd.DataFrame(x.round(4)).add_prefix("x").assign(kind=np.abs(x[:, :5]).argmax(1))
    pyarrow.csv.write_csv(pyarrow.table(frame), path)
    return frame


def presets() -> None:
    for preset in ("smoke", "default"):
        with workspace(options=("--preset", preset)) as folder:
            stages(preset, folder)


def tables() -> None:
    for rows in (100_000, 1_000_000):
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            frame = table(Path(file.name), rows)
            with workspace(options=("--data", file.name, "--label", "kind")) as folder:
                print(f"{rows:,} × 100: prepare alone {run(folder, sys.executable, 'stages/prepare.py')}", flush=True)
                if rows == 100_000:
                    stages(f"{rows:,} × 100", folder)
                    predict = vib.load(folder / "results/vib/model.safetensors").predict
                    print(
                        *(f"predict {n:,} rows: {timed(predict, frame.head(n))[0]:.3f} s" for n in (1, rows)), sep="\n"
                    )


def notebook() -> None:
    """In a new process, so that the imports count."""
    script = """
import tempfile, time
start = time.perf_counter()
import pipeline
from sklearn.datasets import load_wine
x, y = load_wine(return_X_y=True, as_frame=True)
with tempfile.TemporaryDirectory() as folder:
    for call in ("first", "second"):
        pipeline.run_study(
            "vib", x, y, betas=[1e-4, 1e-3, 0.01, 0.1, 1], baselines={}, betas_2d=[], betas_vae=[], folder=folder
        ).answer
        print(f"run_study on the wine data, {call} call: {time.perf_counter() - start:.1f} s")
        start = time.perf_counter()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def calls() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        print(f"infosweep --help: {run(Path(name), 'infosweep', '--help').seconds:.2f} s")
        print(f"infosweep init: {run(Path(name), 'infosweep', 'init', 'study').seconds:.2f} s")
        for sizes in ([4, 5, 3], [784, 1024, 1024, 10]):
            model = nn.Sequential(*(m for pair in itertools.pairwise(sizes) for m in (nn.Linear(*pair), nn.Sigmoid())))
            save_file(model.state_dict(), Path(name) / "w.safetensors")
            print(
                f"{sizes}: infosweep ei {run(Path(name), 'infosweep', 'ei', 'w.safetensors')}; measure_model "
                f"{timed(ei.measure_model, model)[0]:.2f} s"
            )
    layers = {
        "Conv2d 3-16 on 32×32": (nn.Conv2d(3, 16, 3, padding=1), "relu", (3, 32, 32)),
        "Conv2d 64-64 on 56×56": (nn.Conv2d(64, 64, 3, padding=1), "relu", (64, 56, 56)),
        "GRUCell 4-4": (nn.GRUCell(4, 4), None, None),
        "LSTMCell 64-64": (nn.LSTMCell(64, 64), None, None),
        "span 25-6-6": (nn.Sequential(nn.Linear(25, 6), nn.Sigmoid(), nn.Linear(6, 6)), "sigmoid", None),
    }
    for label, (layer, activation, shape) in layers.items():
        print(f"measure {label}: {timed(ei.measure, layer, activation, input_shape=shape)[0]:.2f} s", flush=True)
    for pairs, size in ((500, 2), (10_000, 25), (10_000, 512), (1_000_000, 10)):
        x, noise = np.random.default_rng(0).normal(size=(2, pairs, size))
        print(f"estimate {pairs:,} × {size}: {timed(mi.estimate, x, x + size**0.5 * noise)[0]:.1f} s", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["calls", "notebook", "presets", "tables"]:
        globals()[part]()
