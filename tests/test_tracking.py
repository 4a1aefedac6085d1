"""Sweeps in a real MLflow store, without any training."""

import os
import re
import shutil
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from workspaces import Workspace

from pipeline.errors import UserError
from pipeline.files import write_json
from pipeline.fingerprint import digest
from pipeline.layout import store_folder
from pipeline.run import Result, name_of
from pipeline.sweep.store import Store, serialise
from pipeline.tracking import database, delivery, links, outbox, trouble
from pipeline.tracking.tracker import Tracker
from pipeline.tracking.ui import serve
from pipeline.workspace.gc import collect_garbage


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("database"))
        database.open_client()
        return database.path().read_bytes()


@pytest.fixture
def study(tmp_path, monkeypatch, empty_database):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execve", lambda *arguments: pytest.fail("the server was started"))
    database.path().write_bytes(empty_database)
    return Workspace(tmp_path)


def finish(name, *runs):
    """Leaves what a stage and then the report leave."""
    keys = {digest([name, run]): {"name": run, "data": "", "params": {}} for run in runs}
    for key, run in keys.items():
        Store(store_folder(name)).put(key, serialise(Result({"error": 0.5}, diverged=run["name"] == "wild")))
    sweep = {"study": name, "id": digest(keys), "code": "c", "data": {}, "settings": {}, "runs": keys, "headline": {}}
    write_json(Path("results", name, "sweep.json"), sweep)
    Path("reports").mkdir(exist_ok=True)
    for path in (f"results/{name}.csv", "reports/report.pdf", "reports/claims.json"):
        Path(path).write_text(f"{name} {' '.join(runs)}")
    delivery.send_report()
    return sweep


def shown(sweep):
    """(title, the runs that its link lists, its table, its PDF)"""
    tracker = Tracker(sweep)
    parent = tracker.client.get_run(tracker.parent.run_id)
    link = re.search(r"\?(\S+)\)", parent.data.tags["mlflow.note.content"])[1]
    runs = tracker.client.search_runs([tracker.experiment], parse_qs(link)["searchFilter"][0])
    folder = Path(parent.info.artifact_uri.removeprefix("file://"))
    files = [(folder / name).read_text() for name in (f"{sweep['study']}.csv", "report.pdf")]
    return parent.info.run_name.replace(name_of(sweep), "*"), sorted(run.info.run_name for run in runs), *files


def test_every_sweep_keeps_its_runs_its_table_and_its_pdf_even_without_the_database(study):
    views, first, second = finish("views", "v"), finish("vib", "a", "b"), finish("vib", "b", "wild")
    expected = [
        ("views sweep (current) *", ["v"], "views v", "views v"),
        ("vib sweep *", ["a", "b"], "vib a b", "vib a b"),
        ("vib sweep (current) *", ["b", "wild (diverged)"], "vib b wild", "vib b wild"),
    ]
    assert list(map(shown, (views, first, second))) == expected
    assert sorted(status for _, status in study.tracked()) == ["FAILED", "FINISHED", "FINISHED", "FINISHED"]
    Tracker(first).client._tracking_client.store.engine.dispose()  # as the next process would start afresh
    database.path().unlink()
    delivery.flush()
    assert list(map(shown, (views, first, second))) == expected

    finish("vib", "a", "b")
    assert [shown(sweep)[0] for sweep in (first, second)] == ["vib sweep (current) *", "vib sweep *"]


def test_lost_artifacts_a_new_store_and_a_damaged_record_are_made_good(study, monkeypatch, empty_database):
    first, second = finish("vib", "a"), finish("vib", "b")
    shutil.rmtree("mlartifacts")
    delivery.flush()
    assert shown(first)[2:] == ("vib a", "vib a")
    Path("other.db").write_bytes(empty_database)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{study.path / 'other.db'}")
    for sweep in (first, second):
        (outbox.folder_of(sweep) / "sweep.json").write_text("")
    delivery.send_report()
    assert study.tracked("other.db") == [(key, "FINISHED") for key in second["runs"]]


def test_the_tracker_deletes_a_runs_unfinished_twins(study):
    sweep = {"study": "vib", "id": "abc", "code": "c", "data": {}, "settings": {}, "runs": {}}
    tracker = Tracker(sweep)
    made = [tracker.client.create_run(tracker.experiment, tags={"code": "c", "key": k}).info.run_id for k in "aaabb"]
    tracker.client.set_terminated(made[1])
    children = Tracker(sweep).children
    left = {run.info.run_id for run in tracker.client.search_runs([tracker.experiment], "tags.code = 'c'")}
    assert children["a"].run_id == made[1] and left == {made[1], children["b"].run_id}


def test_a_missing_package_is_named_and_blocks_no_other_study(study, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    database.open_client()[0].create_experiment("infosweep-vib", "s3://bucket/runs")
    vib, views = finish("vib", "a"), finish("views", "v")
    assert "needs the Python package boto3" in capsys.readouterr().err
    assert shown(views)[1:] == (["v"], "views v", "views v") and len(study.tracked()) == 2
    assert outbox.is_owed(outbox.folder_of(vib), current=True)
    assert links.member_tag(vib) in {key for (key,) in study.query("SELECT key FROM tags")}


def test_an_old_schema_is_named_with_its_cure(study, capsys):
    with closing(sqlite3.connect(database.path())) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    finish("vib", "a")
    assert "mlflow db upgrade sqlite:///mlflow.db" in capsys.readouterr().err


@pytest.mark.parametrize("keep", [1, 50, 20_000])
def test_a_damaged_database_gets_a_plain_message(study, capsys, keep):
    whole = database.path().read_bytes()
    database.path().write_bytes(whole[:keep] + b"x" * (len(whole) - keep))
    finish("vib", "a")
    assert "mlflow.db is damaged" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"mlflow\.db is damaged"):
        serve(0)


def test_a_taken_port_gets_a_plain_message(study):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="Give another --port"):
        serve(taken.getsockname()[1])


def test_an_unknown_failure_gives_its_cause_without_credentials(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := "postgresql://ada:s3%40cret@db/runs?password=other")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "t0ken")
    message = trouble.explain(RuntimeError(f"quota exceeded at {uri} for s3@cret with t0ken"))
    assert "quota exceeded" in message and "db/runs" in message and not re.search("cret|t0ken|other|ada", message)


def test_gc_lists_first_and_removes_only_what_nothing_uses(study, capsys):
    Path("dvc.yaml").touch()
    finish("vib", "a", "b")
    current = finish("vib", "b", "c")
    (mine := Store(store_folder("vib")).folder / "mine.safetensors").touch()
    collect_garbage(lambda: False)
    assert (
        f"{digest(['vib', 'a'])}.safetensors  a\n" in capsys.readouterr().out
        and len(Store(store_folder("vib")).keys()) == 3
    )
    collect_garbage(lambda: True)
    assert Store(store_folder("vib")).keys() == sorted(current["runs"]) and mine.exists()
