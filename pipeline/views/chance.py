"""The random numbers from which a batch's views are made. They are drawn before the step that uses them."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Chance:
    uniform: Tensor  # (members, batch, as many as the views ask for)
    normal: Tensor  # likewise
    seeds: Sequence[int] = ()  # of each member's generator, for the user's function, which draws for itself

    def halves(self) -> tuple["Chance", "Chance"]:
        """For two views that are drawn alike."""
        first, second = map(Chance, self.uniform.tensor_split(2, 2), self.normal.tensor_split(2, 2))
        return first, second
