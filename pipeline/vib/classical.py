"""A linear model and gradient-boosted trees on the same splits. Validation picks the penalty and the rounds."""

import copy
import warnings
from typing import Any

import numpy as np

from pipeline.data.dataset import SPLITS, Dataset, balanced_accuracy
from pipeline.run import Result

INVERSE_PENALTIES = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0)
MOST_ROUNDS = 300


def fit(method: str, data: Dataset) -> Result:
    x = {name: getattr(data, name).x.reshape(-1, data.features) for name in SPLITS}
    with warnings.catch_warnings(action="ignore"):  # of the weakest penalties, which converge slowly
        model = {"linear": _linear, "trees": _trees}[method](x["train"], data.train.y, x["val"], data.val.y)
    result, wrong = Result({}), {name: model.predict(x[name]) != getattr(data, name).y for name in SPLITS}
    for name in SPLITS:
        result.add_figure(f"{name}_error", wrong[name])
    result.metrics["test_balanced_accuracy"] = balanced_accuracy(~wrong["test"], data.test.y)
    return result


def _linear(x: np.ndarray, y: np.ndarray, val_x: np.ndarray, val_y: np.ndarray) -> Any:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(max_iter=200, warm_start=True)
    fits = [copy.deepcopy(model.set_params(C=inverse).fit(x, y)) for inverse in INVERSE_PENALTIES]
    return max(fits, key=lambda fitted: fitted.score(val_x, val_y))


def _trees(x: np.ndarray, y: np.ndarray, val_x: np.ndarray, val_y: np.ndarray) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    # The penalty keeps a rare class's leaves from overshooting. The usual 20 rows a leaf would stunt a small table.
    leaf = int(np.clip(len(y) // 20, 2, 20))
    options = {"max_iter": MOST_ROUNDS, "l2_regularization": 1.0, "min_samples_leaf": leaf, "max_bins": 63}
    model = HistGradientBoostingClassifier(early_stopping=True, random_state=0, **options)
    return model.fit(x, y, X_val=val_x, y_val=val_y)
