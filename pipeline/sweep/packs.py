"""Groups runs into packs, so that every worker has work and memory holds."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pipeline.run import Run
from pipeline.settings import plain

Pack = dict[str, Run]  # by key

TRIAL_SECONDS = 0.05
CPU_WORK = 20  # times a pack's fixed cost. A larger pack saves no more, and falls out of a CPU's cache
PACKS_A_WORKER = 3  # on CPUs, so that they end together
LEAST_WORK = 4  # times a pack's fixed cost, unless a worker would be idle
LONG_SHARE = 0.1  # of one worker's time, from which a pack is worth halving at the end


def seconds(pack: Pack) -> float:
    return _fixed_cost(pack) + sum(run.seconds for run in pack.values())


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
    # Runs that start from one module go side by side, where a single call can serve them all.
    for key, run in sorted(left.items(), key=lambda item: ([start.seed for start in item[1].starts], item[1].kin)):
        kinds = [start.kind for start in run.starts]
        groups[json.dumps([run.dataset, plain(run.shared), kinds], sort_keys=True)][key] = run

    share = sum(map(seconds, groups.values())) / workers
    packs = []
    for group in groups.values():
        fitting = max(1, min(max_size, int(memory / max(run.memory for run in group.values()))))
        packs += split(group, max(_parts_for_balance(group, share, workers, gpu), math.ceil(len(group) / fitting)))
    packs.sort(key=seconds, reverse=True)
    # The last of the long packs are halved, so that no worker is left alone with one.
    long = [pack for pack in packs if seconds(pack) > max(LONG_SHARE * share, 2 * LEAST_WORK * _fixed_cost(pack))]
    last = [] if gpu else long[workers:][-workers:]
    packs = [part for pack in packs for part in split(pack, 2 if pack in last else 1)]
    return resumed + sorted(packs, key=seconds, reverse=True)


def _parts_for_balance(group: Pack, share: float, workers: int, gpu: bool) -> int:
    """`share` is the time of one worker."""
    fixed = _fixed_cost(group)
    work = seconds(group) - fixed
    longest = share
    if not gpu:
        longest = min(share / PACKS_A_WORKER if workers > 1 else share, CPU_WORK * (fixed + TRIAL_SECONDS))
    wanted = math.ceil(work / longest)
    if not fixed:
        return wanted
    worth_their_cost, to_fill_workers = int(work / (LEAST_WORK * fixed)), round(work / share)
    return min(wanted, max(worth_their_cost, to_fill_workers))


def _fixed_cost(pack: Pack) -> float:
    return next(iter(pack.values())).pack_seconds
