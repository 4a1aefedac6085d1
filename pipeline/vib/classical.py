"""A linear model and gradient-boosted trees on the same splits. Validation picks the penalty and the rounds."""

import copy
import math
import warnings
from typing import Any

import numpy as np

from pipeline.data.dataset import SPLITS, Dataset, balanced_accuracy
from pipeline.data.pixels import flat_rows
from pipeline.mi.intervals import unexplained
from pipeline.run import Result, Row

INVERSE_PENALTIES = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0)
RIDGE_PENALTIES = np.geomspace(1e-2, 1e5, 15)
MOST_ROUNDS = 300
Inputs = dict[str, np.ndarray]  # by split


def fit(method: str, data: Dataset) -> Result:
    """A series is read both as it is and by each channel's summary, and validation picks."""
    readings = {"raw": {name: flat_rows(getattr(data, name).x) for name in SPLITS}}
    if data.kind == "series":
        readings["summary"] = _summaries(data)
    results = []
    for reading, x in readings.items():
        with warnings.catch_warnings(action="ignore"):  # of the weakest penalties, which converge slowly
            model = {"linear": _linear, "trees": _trees}[method](x, data)
        results.append(_scored({name: model.predict(x[name]) for name in SPLITS}, data))
        results[-1].metrics["inputs"] = reading
    return min(results, key=lambda result: result.metrics["val_error"])


def usual_figures(metrics: Row) -> Row:
    """Of a regression, whose `error` is 1 - R²."""
    return {"test_rmse": math.sqrt(metrics["test_squared_error"]), "test_r2": 1 - metrics["test_error"]}


def _scored(predictions: Inputs, data: Dataset) -> Result:
    result = Result({})
    for name, predicted in predictions.items():
        y = getattr(data, name).y
        result.add_figure(f"{name}_error", unexplained(np.square(predicted - y), y) if data.target else predicted != y)
    if data.target:
        result.add_figure(
            "test_squared_error", np.square(predictions["test"] - data.test.y) * data.target["scale"] ** 2
        )
        result.metrics |= usual_figures(result.metrics)
    else:
        result.metrics["test_balanced_accuracy"] = balanced_accuracy(predictions["test"] == data.test.y, data.test.y)
    return result


def channel_summaries(x: np.ndarray) -> list[np.ndarray]:
    """Each of (examples, channels): the mean, spread, mean step, extremes and quartiles."""
    steps = np.abs(np.diff(x, prepend=x[..., :1])).mean(2)
    return [x.mean(2), x.std(2), steps, *np.quantile(x, [0, 0.25, 0.5, 0.75, 1], axis=2)]


def _summaries(data: Dataset) -> Inputs:
    found = {name: np.concatenate(channel_summaries(getattr(data, name).x), 1) for name in SPLITS}
    mean, scale = found["train"].mean(0), found["train"].std(0) + 1e-6
    return {name: (values - mean) / scale for name, values in found.items()}


def _linear(x: Inputs, data: Dataset) -> Any:
    from sklearn.linear_model import LogisticRegression, Ridge
    from threadpoolctl import threadpool_limits

    # NumPy and SciPy each have threads for products, which spin while the other's work: two take twice as long as one.
    with threadpool_limits(1, "blas"):
        if data.task == "regress":
            fits = [Ridge(penalty).fit(x["train"], data.train.y) for penalty in RIDGE_PENALTIES]
        else:
            model = LogisticRegression(max_iter=200, warm_start=True)
            fits = [copy.deepcopy(model.set_params(C=c).fit(x["train"], data.train.y)) for c in INVERSE_PENALTIES]
    return max(fits, key=lambda fitted: fitted.score(x["val"], data.val.y))


def _trees(x: Inputs, data: Dataset) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    # The penalty keeps a rare class's leaves from overshooting. The usual 20 rows a leaf would stunt a small table.
    leaf = int(np.clip(len(data.train.y) // 20, 2, 20))
    options = {"max_iter": MOST_ROUNDS, "l2_regularization": 1.0, "min_samples_leaf": leaf, "max_bins": 63}
    boosting = HistGradientBoostingRegressor if data.task == "regress" else HistGradientBoostingClassifier
    model = boosting(early_stopping=True, random_state=0, **options)
    return model.fit(x["train"], data.train.y, X_val=x["val"], y_val=data.val.y)
