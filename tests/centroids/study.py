import numpy as np

from pipeline.files import npz_bytes
from pipeline.report.document import Drawings, Section
from pipeline.report.numbers import percent
from pipeline.report.verdicts import Gap, judge
from pipeline.run import Result, Run, Summary
from pipeline.scores import Scores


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
        results.append(result := Result({}))
        result.add_figure("accuracy", nearest == data.test.y)
    return results


def summarise(finished, datasets, settings):
    outcomes = npz_bytes(Scores.collect(finished, datasets).arrays)
    return Summary([item.row for item in finished], files={"outcomes.npz": outcomes})


def section(results, settings, about):
    few, *_, many = (results.scores.of(rows, "accuracy") for _, rows in results.main.groupby("size"))
    out = Section("Nearest centroids", "centroids", "How many examples?", f"The most give {percent(many)}.")
    points = results.scores.along(results.main, "size", "accuracy")
    out.figure("curve", Drawings(__name__).curve(points), "Accuracy against the number of examples.")
    judgement, rule = (
        judge([Gap("the most over the fewest", many - few)]),
        "The most are more accurate than the fewest.",
    )
    out.claim("more", "More examples help", judgement, measured=str(percent(many)), rule=rule, figure="curve")
    return out


def curve(points):
    from pipeline.report.style import band, panels

    figure, (ax,) = panels(1, 1)
    band(ax, points)
    return figure
