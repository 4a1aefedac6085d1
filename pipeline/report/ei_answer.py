"""What page 1 says of the EI study."""

import math

import pandas as pd

from pipeline.data.source import listed
from pipeline.mi.intervals import Outcomes
from pipeline.report.chance import nothing_learned
from pipeline.report.ei_measures import final, per_seed, resolved
from pipeline.report.numbers import percent, signed
from pipeline.report.terms import TERMS
from pipeline.scores import Scores


def watched_network(table: pd.DataFrame) -> pd.DataFrame:
    """The last one that learned, with a main one and a sigmoid preferred in that order."""
    cases = [rows for _, rows in table[~table["shuffled"]].groupby(["network", "activation"], sort=False)]

    def rank(rows: pd.DataFrame) -> tuple[bool, ...]:
        return rows["learned"].any(), rows["role"].iloc[0] == "main", rows["activation"].iloc[0] == "sigmoid"

    return max(reversed(cases), key=rank, default=table)


def not_learned(table: pd.DataFrame) -> list[str]:
    failed = table.loc[~table["learned"] & ~table["shuffled"], ["network", "activation", "seed"]].drop_duplicates()
    return [f"{network} {activation} seed {seed}" for network, activation, seed in failed.to_numpy()]


def answer(scores: Scores, table: pd.DataFrame) -> str:
    rows = watched_network(table)
    name, activation = rows["network"].iloc[0], rows["activation"].iloc[0]
    network = f"the {name} network" if activation == "own" else f"the {name} network ({activation})"
    if not rows["learned"].any():
        if scores.beats_chance(final(rows), "test_accuracy"):
            return f"The training of {network} hardly lowered its loss. Raise its steps in ei.networks."
        failure = nothing_learned(scores, final(rows), "test_accuracy", network)
        return f"{failure} The EI of a network that did not learn says nothing about this task."
    rows = rows[rows["learned"]]
    twins = (table["network"] == f"{name}-shuffled") & (table["activation"] == activation)
    text = _largest_change(
        network, rows, table[twins & table["seed"].isin(rows["seed"])], "targets" if scores.task == "none" else "labels"
    )
    text += f" Its test {TERMS[scores.task].accuracy} is {percent(scores.of(final(rows), 'test_accuracy'))}."
    if failed := not_learned(table):
        text += f" Left out, as they did not learn: {listed(failed, 3)}."
    return text


def _largest_change(network: str, rows: pd.DataFrame, control: pd.DataFrame, targets: str) -> str:
    """Beyond the control's, if there is one. A change that is clear of zero comes before a larger one that is not."""

    both = pd.concat([rows, control])
    column, layers = ("ei", set(resolved(both)["layer"])) if len(resolved(both)) else ("ei_parts", set(both["layer"]))

    def changes(side: pd.DataFrame) -> dict[int, Outcomes]:
        found = {
            n: per_seed(part, lambda run: run[column].iloc[-1] - run[column].iloc[0])
            for n, part in side.groupby("layer")
        }
        return {layer: change for layer, change in found.items() if layer in layers and math.isfinite(change.mean)}

    def is_clear(change: Outcomes) -> bool:
        return change.interval.low > 0 or change.interval.high < 0

    own, shuffled = changes(rows), changes(control)
    if not own:
        return f"No layer of {network} can be measured; results/ei.csv says why."
    beyond = {layer: own[layer] - shuffled[layer] for layer in own if layer in shuffled} or own
    layer = max(beyond, key=lambda number: (is_clear(beyond[number]), abs(beyond[number].mean)))
    figures = f"changes its {column.replace('ei', 'EI')} by {signed(own[layer], 'bits')}"
    if layer in shuffled:
        figures += f", against {signed(shuffled[layer], 'bits')} on shuffled {targets}"
    if is_clear(beyond[layer]):
        return f"Watch layer {layer} of {network}: training {figures}."
    noise = f"what shuffled {targets} give" if layer in shuffled else "zero"
    verdict = f"No layer of {network} changes clearly beyond {noise}: add seeds."
    return f"{verdict} The widest gap is in layer {layer}: training {figures}."
