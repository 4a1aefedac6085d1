"""The EI paper's claims, each as differences over seeds. A network is its rows of results/ei.csv."""

import math

import pandas as pd

from pipeline.ei.settings import FINE_STEP, ablation_outcome
from pipeline.mi.intervals import Outcomes
from pipeline.report import ei_measures as measures
from pipeline.report.document import Section
from pipeline.report.ei_measures import OVERFIT_RISE, final, per_seed
from pipeline.report.numbers import percent, shown
from pipeline.report.verdicts import Gap, Judgement, judge
from pipeline.scores import Scores

Cases = dict[str, pd.DataFrame]  # by network, or by network and activation
CLAIMED_PEAKS = {"sigmoid": math.e, "tanh": 1 / math.tanh(1), "relu": 1.0}
PEAK_NAMES = {"sigmoid": "e = 2.72", "tanh": "coth 1 = 1.31", "relu": "1"}
PEAK_TOLERANCE = 0.1
FLAT, HARDLY = 0.1, 0.25  # shares of a speed, and of a distance
EDGE_BITS = "bits an edge"
WHICH = "Of the paper's networks the sigmoid ones count, and of a network the layers whose whole EI is resolved."


def _judge_peak(found: float, claimed: float) -> Judgement:
    if abs(found / claimed - 1) <= PEAK_TOLERANCE:
        return Judgement("supported", f"The peak is exact, and within {PEAK_TOLERANCE:.0%} of the claimed weight.")
    return Judgement("not supported", f"The peak is exact, and not within {PEAK_TOLERANCE:.0%} of the claimed weight.")


def judge_peaks(out: Section, peaks: pd.DataFrame) -> None:
    names = list(CLAIMED_PEAKS)
    for activation, other in zip(names, [*names[1:], names[1]]):
        rows = peaks[(peaks["activation"] == activation) & (peaks["overflow"] == "clip")]
        fine, rippled = rows["fine_peak_weight"].iloc[0], rows["peak_weight"]
        exact = f"{fine:.2f}, exact to {FINE_STEP:g}, with fine bins"
        out.claim(
            f"peak-{activation}",
            f"A {activation} edge's EI peaks at a fixed weight",
            _judge_peak(fine, CLAIMED_PEAKS[activation]),
            published=PEAK_NAMES[activation],
            measured=f"{exact}; the ripple of {', '.join(map(str, rows['bins']))} bins puts the top at "
            + ", ".join(f"{weight:.2f}" for weight in rippled),
            deciding=exact,
            rule=f"In the limit of fine bins, the peak lies within {PEAK_TOLERANCE:.0%} of the claimed weight.",
            figure="edges",
            control=(f"the weight claimed for {other}", _judge_peak(fine, CLAIMED_PEAKS[other])),
            first_page=activation != "relu",  # it is the identity there
        )


def obstacle_of(cases: Cases, needs_ei: bool = True) -> str:
    if failed := [name for name, rows in cases.items() if not rows["learned"].all()]:
        return (
            f"Not every seed of {', '.join(failed)} learned. In ei.networks, raise its steps or its initial_scale, or "
            "widen it; or check that the inputs say anything of the label."
        )
    if needs_ei and (wide := [name for name, rows in cases.items() if rows["ei"].isna().any()]):
        return f"No layer of {', '.join(wide)} has whole EI throughout. results/ei.csv says why."
    return ""


def if_learned(cases: Cases, figures: str) -> str:
    """A figure over all seeds would average in those that did not learn."""
    return figures if all(rows["learned"].all() for rows in cases.values()) else "none, as a network did not learn"


def judge_moves(out: Section, main: Cases, controls: Cases) -> None:
    """`controls` are the same networks on shuffled labels, under the same names."""
    judged = {name: rows for name, rows in main.items() if name in controls} or main

    def gaps(networks: Cases, turn: int) -> list[Gap]:
        """Each seed is set against the control's seed that is `turn` further on."""
        found = []
        for name, rows in networks.items():
            share = per_seed(rows, measures.share_in_fast_half, most=1)
            found.append(Gap(f"{name}'s share in the faster half, over a half", share - 0.5))
            if name in controls:
                runs, others = ([run for _, run in side.groupby("seed")] for side in (rows, controls[name]))
                beyond = [
                    measures.moved_in_fast_half(run, run) - measures.moved_in_fast_half(other, run)
                    for run, other in zip(runs, [*others[turn:], *others[:turn]])
                ]
                found.append(
                    Gap(f"{name}'s movement beyond that on shuffled labels", Outcomes.of_seeds(beyond), "bits")
                )
        return found

    lacking = "" if judged.keys() <= controls.keys() else "It needs shuffled labels: set control: true in ei.networks."
    shuffled = {name: controls[name] for name in judged if name in controls}
    out.claim(
        "moves",
        "EI moves most where the loss falls fastest",
        judge(gaps(judged, 0), obstacle_of(judged) or lacking),
        published="it does",
        measured=if_learned(
            judged,
            "; ".join(
                f"{name} {percent(per_seed(rows, measures.share_in_fast_half, most=1), 0)}"
                for name, rows in judged.items()
            )
            + " of it in the faster half",
        ),
        rule="In each main network, the half of the updates with the fastest fall of the train loss holds "
        "most of the change in EI, and more than the same updates hold on shuffled labels. Only change beyond two "
        f"standard errors counts. {WHICH}",
        figure="training-1",
        control=("shuffled labels", judge(gaps(shuffled, 1))) if shuffled else None,
    )


def judge_flat(out: Section, main: Cases) -> None:
    speeds = {name: per_seed(rows, measures.speed_while_overfitting, most=math.inf) for name, rows in main.items()}
    speeds = {name: speed for name, speed in speeds.items() if math.isfinite(speed.mean)}
    none = "No main network overfits in every seed. Raise its steps in ei.networks, or lower ei.examples."
    out.claim(
        "flat",
        "EI is flat during overfitting",
        judge(
            [
                Gap(f"a tenth of {name}'s earlier speed less its later one", FLAT - speed)
                for name, speed in speeds.items()
            ],
            obstacle_of(main) or ("" if speeds else none),
        ),
        published="it is",
        measured=if_learned(
            main,
            "; ".join(f"{name} moves at {percent(speed, 0)} of its earlier speed" for name, speed in speeds.items())
            or "no main network overfits in every seed",
        ),
        rule=f"In the main networks whose test loss ends {OVERFIT_RISE - 1:.0%} or more above its minimum in "
        f"every seed, EI moves under a tenth as fast after that minimum as before it. {WHICH}",
        figure="training-1",
    )


def judge_apart(out: Section, pair: Cases) -> None:
    """`pair` is the network on MNIST, and then that on Iris."""
    mnist, iris = (per_seed(rows, measures.spread_of_layers, most=math.inf) for rows in pair.values())
    out.claim(
        "apart",
        "Layers part ways more on MNIST than on Iris",
        judge([Gap("MNIST less Iris", mnist - iris, EDGE_BITS)], obstacle_of(pair)),
        published="they do",
        measured=if_learned(pair, f"{shown(mnist, 2, EDGE_BITS)} apart against {shown(iris)}"),
        rule="The mean distance between the layers' displacements in the causal plane is larger on MNIST. Each "
        "displacement is divided by its layer's edges, since a larger layer moves further for its size alone.",
        figure="planes-1",
    )


def judge_redundant(out: Section, pair: Cases) -> None:
    """`pair` is the deeper network, and then the shallower one."""
    deep, shallow = pair.values()
    needed = per_seed(shallow, lambda run: measures.distances_moved(run).min())

    def judged(layers: slice | list[int]) -> tuple[Outcomes, Judgement]:
        moved = per_seed(deep, lambda run: measures.distances_moved(run)[layers].mean())
        gap = Gap("a quarter of a needed layer's distance less theirs", needed * HARDLY - moved, EDGE_BITS)
        return moved, judge([gap], obstacle_of(pair))

    inner, judgement = judged(slice(1, -1))
    out.claim(
        "redundant",
        "Redundant layers hardly move",
        judgement,
        published="they hardly move",
        measured=if_learned(
            pair, f"inner layers move {shown(inner, 2, EDGE_BITS)}, the shallow network's at least {shown(needed)}"
        ),
        rule="For each edge, the deep network's inner layers move on average under a quarter as far in the causal "
        "plane as the shallow network's least-moved layer.",
        figure="planes-1",
        control=("the deep network's first and last layers", judged([0, -1])[1]),
    )


def judge_ablation(out: Section, scores: Scores, main: Cases) -> None:
    left = {
        name: {by: scores.of(final(rows), ablation_outcome(by)) for by in ("ei_parts", "weight", "random")}
        for name, rows in main.items()
    }

    def gaps(ranking: str, rivals: tuple[str, ...]) -> list[Gap]:
        return [
            Gap(f"{name}'s loss to cuts by EI over cuts by {rival}", after[rival] - after[ranking])
            for name, after in left.items()
            for rival in rivals
        ]

    obstacle = obstacle_of(main, needs_ei=False)
    out.claim(
        "ablation",
        "Edges of most EI matter more than those of most weight",
        judge(gaps("ei_parts", ("weight", "random")), obstacle),
        published="they do",
        measured=if_learned(
            main,
            "; ".join(
                f"{name}: {percent(after['ei_parts'], 0)} left by EI, {percent(after['weight'], 0)} by weight, "
                f"{percent(after['random'], 0)} at random"
                for name, after in left.items()
            ),
        ),
        rule="In each main sigmoid network, cutting one of a layer's top tenth of edges by EI_parts leaves less "
        "accuracy, on average, than one of its top tenth by weight, or a random one. Single cuts keep the network "
        "well above chance.",
        figure="ablation",
        control=("a random ranking in EI's place", judge(gaps("random", ("weight",)), obstacle)),
    )
