"""Hands Tune the packs in their order, but no more at once than the planned workers can hold."""

from collections.abc import Callable, Sequence
from typing import Any

from ray.tune.search import Searcher

from pipeline.sweep.capacity import Placed, Resources


class Dealer(Searcher):
    """Trials that wait for a node are what makes an autoscaler add one, so their number is what asks for workers.

    Packs for GPUs and for cores are dealt apart, so that neither kind waits for the other.
    """

    def __init__(self, placed: Sequence[Placed], room: Callable[[Resources], float]) -> None:
        """`room` says how many packs with a request the workers hold at once."""
        super().__init__()
        self.room, self.waiting = room, dict(enumerate(placed))
        self.dealt: dict[str, Placed] = {}  # by trial

    def suggest(self, trial_id: str) -> Any:
        if not self.waiting:
            return Searcher.FINISHED
        for gpu in (True, False):
            number = next((number for number, each in self.waiting.items() if each.gpu == gpu), None)
            if number is not None and self._fits(self.waiting[number]):
                self.dealt[trial_id] = self.waiting.pop(number)
                return {"pack": number}
        return None

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        self.dealt.pop(trial_id, None)

    def save(self, checkpoint_path: str) -> None:
        """The store is what resumes a sweep."""

    def __reduce__(self) -> Any:
        return Searcher, ()  # Tune pickles it for the same needless resume

    def _fits(self, pack: Placed) -> bool:
        rivals = [each for each in self.dealt.values() if each.gpu == pack.gpu]
        return round(sum(1 / max(1, self.room(each.request)) for each in (*rivals, pack)), 9) <= 1
