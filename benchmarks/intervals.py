"""How often the intervals cover the truth, and how often a comparison is decided, on simulated test results.

An example is right if its own ease, its group's, the seed's skill and some noise add up to more than 0. All are normal,
so the true accuracy has a closed form.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from pipeline.mi.intervals import SHARE, Outcomes
from pipeline.report.verdicts import Gap, judge


@dataclass(frozen=True)
class World:
    accuracy: float = 0.9
    examples: int = 1000
    groups: int = 0
    # Standard deviations. An example's ease is the same for both methods; its taste is not.
    ease: float = 1.0
    taste: float = 0.3
    skill: float = 0.03
    noise: float = 0.4
    rare_class: float = 0.0  # its share. If there is one, accuracy is balanced

    def draw(self, seeds: int, gain: float, random: np.random.Generator) -> list[Outcomes]:
        """Two methods, of which the first is better by `gain`."""
        groups = classes = None
        if self.groups:
            groups = random.choice(self.groups, self.examples, p=random.dirichlet([3] * self.groups))
        if self.rare_class:
            classes = (np.arange(self.examples) < self.rare_class * self.examples).astype(int)

        def of_examples(deviation: float) -> np.ndarray:
            own = deviation * random.normal(size=self.examples)
            if groups is None:
                return own
            return (own + deviation * random.normal(size=self.groups)[groups]) / math.sqrt(2)

        ease, scale, sides = of_examples(self.ease), math.hypot(self.ease, self.taste, self.skill, self.noise), []
        for accuracy in (self.accuracy + gain, self.accuracy):
            luck = self.skill * random.normal(size=(seeds, 1)) + self.noise * random.normal(size=(seeds, self.examples))
            right = scale * ndtri(accuracy) + ease + of_examples(self.taste) + luck > 0
            sides.append(Outcomes(right.astype(float), groups, SHARE, classes))
        return sides


WORLDS = {
    "like the digits": World(),
    "seeds differ much": World(skill=0.3),
    "seeds all agree": World(accuracy=0.65, examples=293, skill=0, noise=0),
    "noise alone": World(accuracy=0.5, ease=0, taste=0, skill=0),
    "36 examples": World(accuracy=0.95, examples=36),
    "8 groups": World(groups=8),
    "50 groups": World(accuracy=0.7, groups=50),
    "balanced, 10 in a class": World(accuracy=0.8, examples=500, rare_class=0.02),
}


def rates(world: World, seeds: int, gain: float, trials: int) -> tuple[float, ...]:
    """The shares of trials in which the interval of a figure covers, that of a gap covers, and the gap is decided."""
    random, found = np.random.default_rng(seeds), []
    for _ in range(trials):
        first, second = world.draw(seeds, gain, random)
        gap = first - second
        covered = second.interval.low <= world.accuracy <= second.interval.high
        decided = judge([Gap("", gap)]).verdict != "inconclusive"
        found.append((covered, gap.interval.low <= gain <= gap.interval.high, decided))
    return tuple(np.mean(found, 0))


def main() -> None:
    print("world, seeds: figures covered, gaps of 2 points covered, null cases decided")
    for name, world in WORLDS.items():
        for seeds in (3, 10):
            (covered, _, decided), gaps = rates(world, seeds, 0, 4000), rates(world, seeds, 0.02, 4000)[1]
            print(f"{name}, {seeds}: {covered:.1%}, {gaps:.1%}, {decided:.1%}")
    print("seeds, examples: gaps of 2 points decided")
    for seeds in (3, 10):
        for examples in (250, 1000, 4000):
            print(f"{seeds}, {examples}: {rates(replace(World(), examples=examples), seeds, 0.02, 1000)[2]:.0%}")


if __name__ == "__main__":
    main()
