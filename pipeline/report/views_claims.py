"""InfoMin's claims, each as paired differences."""

from collections.abc import Mapping

from pipeline.mi.intervals import Outcomes
from pipeline.report.chance import NOT_LEARNED
from pipeline.report.document import Section
from pipeline.report.numbers import percent, shown
from pipeline.report.verdicts import Gap, judge
from pipeline.report.views_levels import TOLERANCE, Level, Swept, best_of

AS_GOOD = 0.02  # in accuracy
NOTHING_SHARED = 0.1  # share of I(x;y)


def _differing(levels: list[Level]) -> list[Level]:
    return [level for level in levels if not level.identical]


def _obstacle(family: str, levels: list[Level]) -> str:
    if not best_of(levels).learned:
        return NOT_LEARNED
    if len(_differing(levels)) < 3:
        return f"It takes three settings of {family} whose two views differ, and that do not diverge. Add some."
    return ""


def _above_ends(family: str, peak: Level, levels: list[Level], task_bits: float) -> list[Gap]:
    """An end that is higher refutes a peak only if no setting beyond that end could be lower again."""
    differing = _differing(levels) or levels
    least, most = sorted([differing[0], differing[-1]], key=lambda level: level.shared.mean)
    rises_to_the_end = any((level.accuracy - peak.accuracy).interval.low > 0 for level in levels if level.identical)
    gaps = []
    for end, is_last, more in (
        (most, rises_to_the_end, "more"),
        (least, least.shared.mean < NOTHING_SHARED * task_bits, "less"),
    ):
        excuse = "" if is_last else f"The grid stops short: add settings of {family} that share {more} than {end.name}."
        gaps.append(Gap(f"{peak.name} over {end.name}", peak.accuracy - end.accuracy, excuse=excuse))
    return gaps


def judge_u(out: Section, swept: Swept) -> None:
    family, levels = swept.name, swept.levels
    differing = _differing(levels) or levels
    peak = best_of(differing[1:-1] or differing)
    out.claim(
        f"u-{family}",
        f"Accuracy is an inverted U: {family}",
        judge(_above_ends(family, peak, levels, swept.task.mean), _obstacle(family, levels)),
        published="an inverted U",
        measured=f"{percent(peak.accuracy)} at {peak.name}; ends {percent(differing[0].accuracy)} at "
        f"{differing[0].name} and {percent(differing[-1].accuracy)} at {differing[-1].name}",
        rule="Among views that differ, the inner setting that validation chose is more accurate than both ends. An end "
        "refutes this only if it shares next to nothing, or if identical views are more accurate too.",
        figure="u",
        first_page=swept.dataset == "main" and family != "known",
    )


def judge_sweet_spot(out: Section, swept: Swept, first_page: bool) -> None:
    family, levels, task = swept.name, swept.levels, swept.task
    spot = min(levels, key=lambda level: abs(level.shared_bits - task.mean))
    bits = spot.shared_bits
    rival = best_of([level for level in levels if level is not spot] or levels)
    obstacle, differing = _obstacle(family, levels), _differing(levels)
    if not obstacle and abs(bits - task.mean) > TOLERANCE * task.mean:
        obstacle = (
            f"No setting shares about I(x;y), {task.mean:.1f} bits: the nearest is {spot.name}, with {bits:.1f}. "
            f"Add settings of {family} beside it."
        )
    elif not obstacle and spot not in differing[1:-1]:
        obstacle = f"The grid stops short: {spot.name}, which shares about I(x;y), is its end. Add settings beyond it."
    gaps = [Gap(f"{spot.name} over {rival.name}, plus a margin of 2", spot.accuracy - rival.accuracy + AS_GOOD)]
    gaps += _above_ends(family, spot, levels, task.mean)
    measured = f"at {spot.name}, I(v1;v2) is {bits:.1f} bits"
    if spot.of_label is not None:
        gaps.append(Gap(f"I(v;y) at {spot.name} less ¾ of I(x;y)", spot.of_label - task * (1 - TOLERANCE), "bits"))
        measured += f", I(v;y) {shown(spot.of_label, 1)}"
    known = family == "known"
    out.claim(
        "sweet-spot" if known else f"sweet-spot-{family}",
        f"The best views share just I(x;y): {'paired by label' if known else family}",
        judge(gaps, obstacle),
        published="I(v1;v2) = I(v;y) = I(x;y)",
        measured=f"{measured} and accuracy {percent(spot.accuracy)}; I(x;y) is {shown(task, 1)}; at {rival.name}, "
        f"{percent(rival.accuracy)}",
        rule="The setting whose I(v1;v2) is nearest to I(x;y), and within a quarter of it, keeps three quarters of "
        "I(x;y) in each view, is more accurate than both ends, and is at most 2 points behind the best other setting.",
        figure="known" if known else "u",
        first_page=first_page,
    )


def judge_tasks(out: Section, accuracy: Mapping[tuple[str, str], Outcomes], learned: bool) -> None:
    """`accuracy` is by task and by the one factor that the views share."""
    tasks = list(dict.fromkeys(task for task, _ in accuracy))
    others = {task: [shared for shared in tasks if shared != task] for task in tasks}
    gaps = [
        Gap(f"on {task}, sharing it over sharing {shared}", accuracy[task, task] - accuracy[task, shared])
        for task in tasks
        for shared in others[task]
    ]
    out.claim(
        "task",
        "The best views depend on the task",
        judge(gaps, "" if learned else NOT_LEARNED),
        published="they do",
        measured="; ".join(
            f"{task} {percent(accuracy[task, task], 0)} if shared, else at most "
            f"{percent(max((accuracy[task, shared] for shared in others[task]), key=lambda found: found.mean), 0)}"
            for task in tasks
        ),
        rule="For each factor, views that share it alone are more accurate on its task than views that share another.",
        figure="tasks",
    )


def judge_learned(out: Section, kind: str, levels: list[Level], first_page: bool) -> None:
    """`levels` are all fixed and learned splits of one kind of channel."""
    named = {level.name: level for level in levels}
    made = [level for level in levels if level.kind not in ("fixed", "whitened") and level.control in named]
    unlearned = "" if best_of(levels).learned else NOT_LEARNED

    def claim(name: str, text: str, pairs: list[tuple[Level, Level]], published: str, rule: str) -> None:
        """That the first of each pair is higher."""
        if not pairs:
            return
        of_bits = name == "game"
        sides = [[level.shared if of_bits else level.accuracy for level in pair] for pair in pairs]
        write = (lambda found: shown(found, 1, "bits")) if of_bits else percent
        gaps = [
            Gap(f"{high.name} over {low.name}", first - second, "bits" if of_bits else "points")
            for (high, low), (first, second) in zip(pairs, sides)
        ]
        figures = {level.name: write(found) for pair, side in zip(pairs, sides) for level, found in zip(pair, side)}
        out.claim(
            f"{name}-{kind}",
            f"{text}: {kind}",
            judge(gaps, "" if of_bits else unlearned),
            published=published,
            measured="; ".join(f"{name} {figure}" for name, figure in figures.items()),
            rule=rule,
            figure="splits",
            first_page=first_page and not of_bits,
        )

    blind = [level for level in made if level.kind == "unsupervised"]
    whitened = [(named[level.control], level) for level in blind]
    rule = "Each input, whitened alone, has a higher bound on I(v1;v2) than the views learned from it without labels."
    claim("game", "The unsupervised generator lowers I(v1;v2)", whitened, "it does", rule)
    rule = "Each input, whitened alone, is more accurate than the views learned from it without labels."
    claim("unsupervised", "Learning views without labels loses accuracy", whitened, "it can", rule)
    mended = [(named[semi], level) for level in blind if (semi := f"{level.space} semi") in named]
    rule = "From each input, semi-supervised views are more accurate than unsupervised ones."
    claim("semi", "A few labels mend learned views", mended, "they do", rule)
    if made:
        best, by_hand = best_of(made), best_of([level for level in levels if level.kind in ("fixed", "whitened")])
        rivals = {level.name: level for level in (by_hand, named[best.control])}
        rule = (
            "The learned views that validation chose are more accurate than the fixed split that it chose, and than "
            "their own input whitened alone."
        )
        claim(
            "learned",
            "Learned views beat hand-made ones",
            [(best, rival) for rival in rivals.values()],
            "they do",
            rule,
        )
