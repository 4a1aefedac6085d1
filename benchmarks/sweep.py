"""The sweep mechanism end to end: against one Tune trial a run, at ten times the runs, and on two workers."""

import os
import sys
from pathlib import Path
from typing import Any

from benchmarks.commands import run, workspace
from pipeline.studies import STUDIES

SMALL = (
    "vib.baselines={}",
    "vib.betas_2d=[]",
    "vib.betas_vae=[]",
    "vib.classical=[]",
    "vib.hidden=[16]",
    "vib.bottleneck=4",
    "vib.steps=50",
)
SMALL_DATA = ("data.side=5", "data.validation=0.04", "data.test=0.04", "vib.attacks.epsilons=[]", "seeds=[0,1,2,3]")
BASELINE_RUNS = (12, 60)  # the difference leaves out the baseline's start-up


def small_runs(count: int) -> tuple[str, ...]:
    return (*SMALL, *SMALL_DATA, f"vib.betas={[number / 10_000 for number in range(count // 4)]}")


def baseline() -> None:
    """The same runs in the current workspace, one trial each, with Ray's MLflow callback and reused actors."""
    from pipeline.data.prepared import Prepared
    from pipeline.layout import PREPARED
    from pipeline.sweep import connection
    from pipeline.tracking import database
    from pipeline.vib.plan import plan
    from pipeline.workspace import params

    datasets, settings = Prepared.read(PREPARED), params.load()
    planned = plan(settings.studies["vib"], settings.common, datasets)
    uri = database.open_client()[0].tracking_uri

    def trial(config: dict[str, Any], data: Any) -> None:
        from ray import tune

        from pipeline.pack.loop import Loop
        from pipeline.run import Run
        from pipeline.vib.runs import compute

        (result,) = compute(data, [Run("", {}, "", config["shared"], config["own"])], loop := Loop())
        for point in loop.curves[0]:
            tune.report(point)
        tune.report(result.metrics)

    with connection.connect("", 0, []) as scratch:
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback

        tune.Tuner(
            tune.with_parameters(trial, data=datasets["main"]),
            param_space={"shared": planned[0].shared, "own": tune.grid_search([run.own for run in planned])},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=str(scratch), verbose=0, callbacks=[MLflowLoggerCallback(uri, experiment_name="baseline")]
            ),
        ).fit().get_best_result("val_error", "min")


def many_runs() -> None:
    os.environ["PYTHONPATH"] = str(Path(__file__).parent.parent)

    def cost(count: int, *command: str) -> Any:
        with workspace(*small_runs(count)) as folder:
            run(folder, "dvc", "repro", "prepare")
            return run(folder, sys.executable, *command)

    few, more = (cost(count, "-m", "benchmarks.sweep", "baseline").seconds for count in BASELINE_RUNS)
    each = (more - few) / (BASELINE_RUNS[1] - BASELINE_RUNS[0])
    print(f"sweep: one trial a run, with Ray's MLflow callback: {1000 * each:.0f} ms a run")
    for count in (1000, 10_000):
        ours = cost(count, "stages/vib.py")
        print(
            f"sweep: {count:,} runs in {ours.seconds:.0f} s, {1000 * ours.seconds / count:.1f} ms a run, "
            f"{each * count / ours.seconds:.1f} times faster; driver {ours.main_gigabytes:.2f} GB",
            flush=True,
        )


def two_workers() -> None:
    totals = []
    for cores in ("0", "0,1"):
        with workspace() as folder:
            run(folder, "dvc", "repro", "prepare")
            costs = {study: run(folder, "taskset", "--cpu-list", cores, "dvc", "repro", study) for study in STUDIES}
        print(f"sweep: on cores {cores}: " + "; ".join(f"{study} {cost}" for study, cost in costs.items()), flush=True)
        totals.append(sum(cost.seconds for cost in costs.values()))
    print(f"sweep: two workers are {totals[0] / totals[1]:.2f} times as fast as one")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["many_runs", "two_workers"]:
        globals()[name]()
