"""Groups runs into packs, so that every worker has work and memory holds."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pipeline.run import Run

Pack = dict[str, Run]  # by key

CPU_PACK_SECONDS = 10.0  # on a CPU a longer pack is no faster, and loses more when it is interrupted


def seconds(pack: Pack) -> float:
    return next(iter(pack.values())).pack_seconds + sum(run.seconds for run in pack.values())


def split(pack: Pack, count: int) -> list[Pack]:
    items = list(pack.items())
    count = min(count, len(items))
    return [dict(items[len(items) * n // count : len(items) * (n + 1) // count]) for n in range(count)]


def make_packs(
    runs: Mapping[str, Run], workers: int, memory: float, max_size: int, gpu: bool, begun: Iterable[Sequence[str]] = ()
) -> list[Pack]:
    """Longest first, so that the sweep ends with short packs. `begun` are the keys of packs with a checkpoint."""
    left, packs = dict(runs), []
    for keys in begun:
        if all(key in left for key in keys):
            packs.append({key: left.pop(key) for key in keys})
    groups: dict[str, Pack] = defaultdict(dict)
    for key, run in left.items():
        groups[json.dumps([run.dataset, run.shared], sort_keys=True)][key] = run

    share = sum(map(seconds, groups.values())) / workers
    target = share if gpu else min(share / 3, CPU_PACK_SECONDS)
    for group in groups.values():
        first = next(iter(group.values()))
        work = seconds(group) - first.pack_seconds
        # Every further pack pays the fixed cost again: only idle workers make that worth more than a quarter.
        for_balance = min(
            math.ceil(work / target), max(int(work / (4 * first.pack_seconds + 1e-9)), round(work / share))
        )
        fitting = max(1, min(max_size, int(memory / max(run.memory for run in group.values()))))
        packs += split(group, max(for_balance, math.ceil(len(group) / fitting)))
    return sorted(packs, key=seconds, reverse=True)
