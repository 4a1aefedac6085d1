import numpy as np

from pipeline.report.document import Drawings, Section, percent
from pipeline.report.verdicts import exceeds
from pipeline.run import Result, Run, Summary


def plan(settings, common, datasets):
    members = [{"size": size, "seed": seed} for size in settings.sizes for seed in common.seeds]
    return [Run("{size} examples, seed {seed}".format(**own), own, "main", {}, own) for own in members]


def compute(data, runs, loop):
    results = []
    for run in runs:
        rows = np.random.default_rng(run.own["seed"]).permutation(len(data.train.y))[: run.own["size"]]
        x, y = data.train.x[rows], data.train.y[rows]
        centroids = np.stack([x[y == label].mean(0) for label in np.unique(y)])
        nearest = np.unique(y)[np.linalg.norm(data.test.x[:, None] - centroids, axis=2).argmin(1)]
        results.append(Result({"accuracy": float(np.mean(nearest == data.test.y))}))
    return results


def summarise(finished, datasets, settings):
    return Summary([item.row for item in finished])


def section(results, settings, about):
    few, many = (
        results.main.query(f"size == {size}")["accuracy"] for size in (min(settings.sizes), max(settings.sizes))
    )
    out = Section("Nearest centroids", "centroids", "How many examples?", f"The most give {percent(many)}.")
    out.figure("curve", Drawings(__name__).curve(results.main), "Accuracy against the number of examples.")
    out.claim("more", "More examples help", percent(many), exceeds(many, few), "The most exceed the fewest.")
    return out


def curve(table):
    from pipeline.report.style import band, panels

    figure, (ax,) = panels(1, 1)
    band(ax, table, "size", "accuracy")
    return figure
