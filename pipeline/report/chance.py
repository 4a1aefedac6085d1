"""What the report says of a model that does not beat chance."""

import pandas as pd

from pipeline.report.numbers import percent
from pipeline.scores import Scores

NOT_LEARNED = (
    "The best model does not beat chance on the test split. Train it longer, bring more test examples, or check that "
    "the inputs say anything of the label."
)
LARGE_LEAD = 0.25  # in accuracy. If even that is within the noise, the test split is at fault


def nothing_learned(scores: Scores, rows: pd.DataFrame, name: str, what: str) -> str:
    accuracy, guess = scores.accuracy(rows, name), scores.guess(rows, name)
    lead = (accuracy - guess).mean
    if scores.task == "classify":
        figures = f"{what} gets {percent(accuracy)} of the test split right, and the commonest class {percent(guess)}."
        lead = min(lead, scores.balanced(rows, accuracy).mean - 1 / scores.classes(rows))
    else:
        figures, lead = f"{what} has a test R² of {percent(accuracy)}.", accuracy.mean
    if lead > LARGE_LEAD:
        sampled = "examples" if accuracy.groups is None else "groups"
        return f"Too few test {sampled} or seeds to tell whether anything was learned: {figures}"
    return f"Nothing was learned that improves on a guess: {figures}"
