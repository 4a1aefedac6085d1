"""Groups runs into packs, so that every worker has work and memory holds."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pipeline.run import Run

Pack = dict[str, Run]  # by key

TRIAL_SECONDS = 0.05
CPU_WORK = 20  # times a pack's fixed cost. A larger pack saves no more, and falls out of a CPU's cache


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
    left, resumed = dict(runs), []
    for keys in begun:
        if all(key in left for key in keys):
            resumed.append({key: left.pop(key) for key in keys})
    groups: dict[str, Pack] = defaultdict(dict)
    for key, run in left.items():
        groups[json.dumps([run.dataset, run.shared], sort_keys=True)][key] = run

    packs: list[Pack] = []
    share = sum(map(seconds, groups.values())) / workers
    for group in groups.values():
        first = next(iter(group.values()))
        work = seconds(group) - first.pack_seconds
        target = share if gpu else min(share / 3, CPU_WORK * (first.pack_seconds + TRIAL_SECONDS))
        # Every further pack pays the fixed cost again: only idle workers make that worth more than a quarter.
        for_balance = min(
            math.ceil(work / target), max(int(work / (4 * first.pack_seconds + 1e-9)), round(work / share))
        )
        fitting = max(1, min(max_size, int(memory / max(run.memory for run in group.values()))))
        packs += split(group, max(for_balance, math.ceil(len(group) / fitting)))
    packs.sort(key=seconds, reverse=True)
    # The last of the long packs are halved, so that no worker is left alone with one.
    long = [pack for pack in packs if seconds(pack) > max(share / 10, 8 * next(iter(pack.values())).pack_seconds)]
    last = [] if gpu else long[workers:][-workers:]
    packs = [part for pack in packs for part in split(pack, 2 if pack in last else 1)]
    return resumed + sorted(packs, key=seconds, reverse=True)
