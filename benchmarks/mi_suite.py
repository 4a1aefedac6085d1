"""`estimate` with its defaults on the 40 tasks of Czyż et al. 2023, beside KSG and CCA. `make mi-suite` draws them.

python -m benchmarks.mi_suite FOLDER
"""

import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import one_core, timed
from pipeline.mi import estimate

one_core()
rows = []
for path in sorted(Path(sys.argv[1]).glob("*.npz")):
    task, (seed, name) = np.load(path), path.stem.split(" ", 1)
    seconds, ours = timed(estimate, task["x"], task["y"])
    for way, (nats, taken) in {
        "ours": (ours.bits * math.log(2), seconds),
        "KSG": task["KSG"],
        "CCA": task["CCA"],
    }.items():
        rows.append(
            {"task": name, "truth": float(task["nats"]), "seed": seed, "way": way, "nats": nats, "seconds": taken}
        )
table = pd.DataFrame(rows)
table["within"] = (table["nats"] - table["truth"]).abs() <= np.maximum(0.1, 0.1 * table["truth"])
print(table.pivot_table("nats", ["task", "truth"], "way", ["min", "max"]).round(2).to_string())
print("\nTasks within 0.1 nat or 10%:", table.pivot_table("within", "way", "seed", "sum").to_string(), sep="\n")
print("\nSeconds a call:", table.groupby("way")["seconds"].agg(["median", "max"]).round(2).to_string(), sep="\n")
