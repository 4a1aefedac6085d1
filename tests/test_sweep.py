"""The sweep's parts, without a cluster."""

import platform
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save
from test_steps import replaying

from pipeline.deferred import Code
from pipeline.errors import UserError
from pipeline.pack.graph import NotCapturable
from pipeline.pack.loop import Loop
from pipeline.run import Result, Run
from pipeline.sweep import gpu, store, worker
from pipeline.sweep.capacity import Placed, place, slots
from pipeline.sweep.dealer import Dealer
from pipeline.sweep.job import Job
from pipeline.sweep.on_ray import on_ray
from pipeline.sweep.packs import make_packs
from pipeline.sweep.progress import SweepProgress
from pipeline.sweep.settings import Cluster
from pipeline.sweep.versions import check_versions, versions


def runs(shapes, memory=1e6):
    return {
        f"key{n}": Run("", {}, "main", {"shape": shape}, {"seed": n}, memory=memory) for n, shape in enumerate(shapes)
    }


@given(st.lists(st.integers(0, 3), min_size=1, max_size=200), st.integers(1, 64), st.integers(1, 50), st.booleans())
def test_packs_hold_every_run_once_fit_memory_and_feed_every_worker(shapes, workers, fitting, gpu):
    planned = runs(shapes)
    packs = make_packs(planned, workers, fitting * 1e6, 256, gpu)
    assert sorted(key for pack in packs for key in pack) == sorted(planned)
    assert all(len(pack) <= fitting and len({run.shared["shape"] for run in pack.values()}) == 1 for pack in packs)
    assert len(packs) >= min(workers, len(shapes))


def test_a_checkpointed_pack_is_formed_again():
    assert ["key5", "key2"] in [
        list(pack) for pack in make_packs(runs([0] * 9), 4, 1e9, 256, False, [["key5", "key2"], ["gone"]])
    ]


def compute(data, pack, loop):
    if len(pack) > 4:
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
    if len(pack) > 2 or pack[0].own["seed"] == 99:
        raise torch.OutOfMemoryError
    return [Result({"seed": run.own["seed"]}) for run in pack]


def test_a_pack_that_runs_out_of_memory_is_split(monkeypatch):
    monkeypatch.setattr(torch, "set_flush_denormal", lambda on: None)  # it would outlast this test
    news = []
    worker.work(Job(Code.parse(compute)), runs([0] * 7), None, {}, lambda sent: news.append(list(sent.results)))
    assert [len(keys) for keys in news] == [1, 2, 2, 2] and sorted(key for keys in news for key in keys) == sorted(
        runs([0] * 7)
    )
    with pytest.raises(UserError, match="does not fit in memory even alone"):
        worker.work(Job(Code.parse(compute)), {"key": Run("", {}, "", {}, {"seed": 99})}, None, {}, news.append)


@pytest.mark.parametrize("losses, rounds, left", [(1, 2, 0), (9, 2, 1)])
def test_a_single_run_that_tune_gives_up_on_gets_one_more_round(monkeypatch, losses, rounds, left):
    todo, calls = runs([0]), []

    def run_trials(job, packs, *rest):
        calls.append(packs)
        if len(calls) > losses:
            todo.clear()

    monkeypatch.setitem(sys.modules, "pipeline.sweep.trials", SimpleNamespace(run_trials=run_trials))
    monkeypatch.setattr("pipeline.sweep.connection.connect", lambda *arguments: nullcontext())
    monkeypatch.setattr("pipeline.sweep.capacity.live_nodes", lambda: [{"CPU": 1}])
    with on_ray(Cluster(brief_seconds=0), [], 0) as execute:
        execute(Job(Code.parse(compute)), todo, {}, None)
    assert (len(calls), len(todo)) == (rounds, left)


def test_a_truncated_result_counts_as_absent(tmp_path):
    runs, content = store.Store(tmp_path), store.serialise(Result({"a": 1.5}, arrays={"w": np.arange(99.0)}))
    runs.put("key", content)
    assert runs.get("key").metrics == {"a": 1.5} and runs.arrays("key")["w"][-1] == 98
    for length in (0, 5, 40, len(content) - 1):
        runs.path("key").write_bytes(content[:length])
        assert runs.get("key") is None


@given(st.data())
def test_any_changed_byte_is_noticed_or_harmless(tmp_path_factory, data):
    runs, result = (
        store.Store(tmp_path_factory.mktemp("runs")),
        Result({"a": 1.5}, arrays={"w": np.arange(1.0, 7).reshape(2, 3)}),
    )
    content = store.serialise(result)
    for position in data.draw(st.lists(st.integers(0, len(content) - 1), min_size=20, max_size=20)):
        runs.put("key", content[:position] + bytes([data.draw(st.integers(0, 255))]) + content[position + 1 :])
        if found := runs.get("key"):
            assert found == Result({"a": 1.5}) and np.array_equal(runs.arrays("key")["w"], result.arrays["w"])
    runs.put("key", content[:-48] + bytes(48))
    assert runs.is_damaged("key")


def test_format_1_opens_unless_it_is_garbled_or_zeroed(tmp_path):
    runs, weights, record = store.Store(tmp_path), np.ones((2, 3)), '{"metrics": {"a": 1.5}}'
    for array, text, whole in ((weights, record, True), (0 * weights, record, False), (weights, record[1:], False)):
        runs.put("key", save({"w": array, "bias": np.zeros((1, 3))}, {"format": "1", "result": text}))
        assert runs.get("key") == (Result({"a": 1.5}) if whole else None)


def requests(cluster, live, heavy=(), light=0):
    """Of runs of different shapes, with so many gigabytes each, and so many tiny ones."""
    planned = {f"heavy{n}": Run("", {}, "", n, 0, memory=size * 2**30) for n, size in enumerate(heavy)}
    planned |= {f"light{n}": Run("", {}, "", -1 - n, 0, suits_gpu=False) for n in range(light)}
    return {key: each.request for each in place(cluster, planned, live) for key in each.pack}


def test_tiny_runs_take_cores_and_small_packs_share_a_gpu_only_where_packs_outnumber_gpus():
    nodes = [{"CPU": 0}, {"CPU": 16, "GPU": 2}]
    assert requests(Cluster(), nodes, [1, 1], 1) == {"heavy0": {"GPU": 1}, "heavy1": {"GPU": 1}, "light0": {"CPU": 1}}
    shares = [request["GPU"] for request in requests(Cluster(), nodes, [7, 3, *[1] * 6]).values()]
    assert shares == [1, 0.5, *[0.25] * 6]
    assert requests(Cluster(gpus_per_pack=0.5), nodes, light=1) == {"light0": {"CPU": 1, "GPU": 0.5}}
    assert (
        requests(Cluster(gpus_per_pack=0), nodes, [1])
        == requests(Cluster(), [{"CPU": 2}], [1])
        == {"heavy0": {"CPU": 1}}
    )


def test_workers_that_are_asked_for_count_before_they_come():
    head, cluster = [{"CPU": 0}], Cluster("auto", 3, {"CPU": 8, "GPU": 1, "accelerator_type:L4": 1})
    assert requests(cluster, head, [1]) == {"heavy0": {"GPU": 1, "accelerator_type:L4": 0.001}}
    assert len(place(cluster, runs([0] * 30), head)) == 3
    with pytest.raises(UserError, match=r"1 × \(0 CPU and 0 GPU\)\. If an autoscaler .* cluster.workers"):
        requests(Cluster("auto"), head, [1])
    with pytest.raises(UserError, match=r"asks for 32 CPU and 1 GPU.*1 × \(16 CPU and 2 GPU\)"):
        requests(Cluster(cpus_per_pack=32, gpus_per_pack=1), [{"CPU": 16, "GPU": 2}], [1])
    with pytest.raises(ValueError, match="what each of the workers has"):
        Cluster(workers=3)


def test_no_more_packs_are_dealt_than_the_workers_hold_and_neither_kind_waits_for_the_other():
    requests = [{"GPU": 1}, {"GPU": 0.5}, {"GPU": 0.5}, *[{"CPU": 1}] * 3]
    dealer = Dealer([Placed({}, request) for request in requests], lambda wanted: slots([{"CPU": 2, "GPU": 1}], wanted))
    assert [dealer.suggest(trial) for trial in "abcd"] == [{"pack": 0}, {"pack": 3}, {"pack": 4}, None]
    dealer.on_trial_complete("a")
    assert [dealer.suggest(trial) for trial in "efg"] == [{"pack": 1}, {"pack": 2}, None]
    dealer.on_trial_complete("b", error=True)
    assert [dealer.suggest(trial) for trial in "hi"] == [{"pack": 5}, dealer.FINISHED]


def test_ray_gets_the_rest_of_a_sweep_that_only_seemed_brief(monkeypatch):
    todo, on_workers = {key: replace(run, seconds=1e-3) for key, run in runs([0, 1, 2]).items()}, []
    monkeypatch.setattr("pipeline.sweep.connection.connect", lambda *arguments: nullcontext("scratch"))
    monkeypatch.setattr("pipeline.sweep.on_ray._execute", lambda *arguments: on_workers.extend(arguments[3]))
    slow = Code.parse(lambda data, pack, loop: time.sleep(0.3) or [Result({})])
    with on_ray(Cluster(brief_seconds=0.1), [], 0) as execute:
        execute(Job(slow), todo, {}, lambda pack, news: [todo.pop(key) for key in news.results])
    assert on_workers == ["key1", "key2"]


def test_other_versions_are_named():
    check_versions(versions())
    for name in ("Python", "infosweep"):
        with pytest.raises(UserError, match=f"on node {platform.node()}, {name} is .* it is 0.0"):
            check_versions(versions() | {name: "0.0"})


@pytest.mark.parametrize("kind, asked", [(0, "tf32"), (0, "ieee"), (2, "tf32")])
def test_tf32_is_off_within_a_pack_and_as_it_was_afterwards(kind, asked):
    cudnn = torch.backends.cudnn
    kinds = cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul
    with gpu.without_tf32():  # which also undoes what this test asks for
        kinds[kind].fp32_precision = asked
        before = [each.fp32_precision for each in kinds]
        with gpu.without_tf32():
            assert {each.fp32_precision for each in kinds} == {"ieee"} and not cudnn.allow_tf32
        assert [each.fp32_precision for each in kinds] == before
    assert cudnn.allow_tf32


def test_a_pack_that_cuda_cannot_capture_starts_again_without_graphs(monkeypatch):
    def refusing(data, pack, loop):
        if loop.replayer:
            raise NotCapturable
        return [Result({}) for _ in pack]

    monkeypatch.setattr(torch, "set_flush_denormal", lambda on: None)
    monkeypatch.setattr(worker, "Loop", lambda *arguments: replaying(Loop(*arguments), []))
    worker.work(Job(Code.parse(refusing)), runs([0] * 3), None, {}, (news := []).append)
    assert [len(sent.results) for sent in news] == [3]


def test_the_time_left_leaves_start_up_out(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("pipeline.sweep.progress.time", SimpleNamespace(monotonic=lambda: clock.now))
    progress = SweepProgress("vib", {"key": Run("", {}, "", {}, {})}, 0)
    for clock.now, fraction in ((600.0, 0.001), (610.0, 0.011), (690.0, 0.091)):
        progress.update("key", fraction)
    assert capsys.readouterr().out.splitlines() == [*["vib: 0/1 runs"] * 2, "vib: 0/1 runs, about 15:09 left"]
