"""Draws the 40 tasks of Czyż et al. 2023 for mi_suite.py, with their own KSG and CCA. It runs in mi-suite.txt.

python benchmarks/mi_tasks.py FOLDER SEED...
"""

import sys
import time
from pathlib import Path

import bmi
import numpy as np

PAIRS = 10_000
RIVALS = {
    "KSG": bmi.estimators.KSGEnsembleFirstEstimator(neighborhoods=(10,)),
    "CCA": bmi.estimators.CCAMutualInformationEstimator(),
}

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for seed in map(int, sys.argv[2:]):
    for name, task in bmi.benchmark.BENCHMARK_TASKS.items():
        x, y = map(np.asarray, task.sample(PAIRS, seed))
        found: dict = {}
        for rival, estimator in RIVALS.items():
            start = time.perf_counter()
            found[rival] = [estimator.estimate(x, y), time.perf_counter() - start]
        np.savez(folder / f"{seed} {name}.npz", x=x, y=y, nats=task.mutual_information, **found)
