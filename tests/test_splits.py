"""Splits that tell the truth: no subject, copy or later row on both sides, and no column that is the label."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import linear_error, load, read, split, told, written
from sklearn.neighbors import KNeighborsClassifier

from pipeline.data import splitters
from pipeline.errors import UserError

RANDOM = np.random.default_rng(0)
ROWS = np.arange(600)
# Sorted by class, and with nothing to learn.
NOISE = pd.DataFrame(RANDOM.normal(size=(600, 6)).round(3)).add_prefix("f").assign(species=ROWS // 300)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS // 20, "D")
CHANCE = 0.35  # over three standard errors below a half, on 120 test rows


def survey(people=200, visits=3):
    """Each person's rows are alike, and their label is a coin's."""
    person = RANDOM.permutation(np.repeat(np.arange(people), visits))
    traits = RANDOM.normal(size=(people, 6))[person] + 0.01 * RANDOM.normal(size=(len(person), 6))
    return pd.DataFrame(traits).add_prefix("f").assign(species=RANDOM.integers(2, size=people)[person]), person


def neighbour_error(data):
    """Of the model that gains most from a leak."""
    return 1 - KNeighborsClassifier(1).fit(data.train.x, data.train.y).score(data.test.x, data.test.y)


def apart(values, rows):
    parts = [set(np.asarray(values)[part]) for part in rows]
    return sum(map(len, parts)) == len(set.union(*parts))


@given(
    st.lists(st.integers(5, 60), min_size=2, max_size=6), st.floats(0.01, 0.4), st.floats(0.01, 0.4), st.integers(0, 99)
)
def test_splits_are_disjoint_whole_and_stratified(sizes, validation, test, seed):
    y = np.repeat(np.arange(len(sizes)), sizes)
    parts = splitters.by_class(y, validation, test, np.random.default_rng(seed))
    assert sorted(np.concatenate(parts)) == list(range(len(y)))
    assert all(len(set(y[part])) == len(sizes) for part in parts)
    assert (np.abs(np.bincount(y[parts[2]]) - test * np.array(sizes)) <= 1).all()


@given(st.integers(300, 3000), st.integers(2, 5), st.sampled_from([0.02, 0.1, 0.2, 0.4]), st.integers(0, 99))
def test_grouped_splits_are_whole_part_no_group_and_keep_their_shares(count, classes, test, seed):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(count), random.integers(1, 4, count))
    y = random.integers(classes, size=count)[groups]
    parts = splitters.by_group(y, groups, 0.2, test, random)
    assert sorted(np.concatenate(parts)) == list(range(len(y))) and apart(groups, parts)
    assert [len(part) / len(y) for part in parts] == pytest.approx([0.8 - test, 0.2, test], abs=0.02)
    assert np.bincount(y[parts[1]]) / np.bincount(y) == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize(
    "name, spell",
    [
        ("person_id", lambda n: n),
        ("Patient", lambda n: n * 7919),
        ("subject_id", lambda n: f"{n // 20 + 1:02}-{n % 20 + 1:02}-11"),
        ("mrn", lambda n: 1_000_000_000 + n),
        ("tag", lambda n: f"SEP-{n:03}"),
        ("who", lambda n: f"P{n:03}"),
        ("seqn", lambda n: 50_000 + n),
        ("surname", lambda n: "".join(chr(97 + n // 26**k % 26) for k in range(2)) + "son"),
    ],
)
def test_a_repeating_identifier_groups_the_rows_and_is_no_input(tmp_path, name, spell):
    table, person = survey()
    path = written(tmp_path, table.assign(**{name: list(map(spell, person))}))
    data, source = load(path)
    assert apart(person, split(path).rows) and name not in source.x and f"one {name} stay in one split" in told(path)
    assert neighbour_error(data) > 0.3 and neighbour_error(load(path, group="none")[0]) < 0.15


def test_a_dropped_identifier_still_groups_and_a_kept_one_does_not(tmp_path):
    table, person = survey()
    path = written(tmp_path, table.assign(person_id=person))
    assert apart(person, split(path, drop=["person_id"]).rows)
    assert not apart(person, split(path, keep=["person_id"]).rows)
    assert apart(person, split(written(tmp_path, table.assign(prof=person)), drop=["prof"]).rows)


def test_subjects_stay_together_as_categories_beside_a_common_one_and_across_files(tmp_path):
    table, person = survey(30, 10)
    codes = table.assign(code=pd.Categorical([f"P{number:03}" for number in person]))
    assert apart(person, split(written(tmp_path, codes.to_parquet(), "a.parquet")).rows)
    assert apart(person.clip(12), split(written(tmp_path, table.assign(patient_id=person.clip(12)))).rows)
    train, test = (NOISE[half == ROWS % 2].assign(patient_id=range(300)) for half in (0, 1))
    held = str(written(tmp_path, test[::3], "test.csv"))
    assert "100 training examples" in split(written(tmp_path, train), test_path=held).statement


def test_a_named_group_of_few_values(tmp_path):
    path = written(tmp_path, NOISE.assign(site=np.array(list("abcdef"))[ROWS % 6]))
    assert "site" in load(path)[1].x and "site" not in load(path, group="Site")[1].x
    assert apart(ROWS % 6, split(path, group="Site").rows)
    with pytest.raises(UserError, match=r"would not hold two classes.*data\.group"):
        split(written(tmp_path, NOISE.assign(site=ROWS // 200)), group="site")


def test_measurements_that_repeat_or_look_like_a_count_are_inputs(tmp_path):
    level = RANDOM.integers(100, size=600)
    _, source = load(written(tmp_path, NOISE.assign(level=level, species=level + 20 * NOISE["f0"] > 50)))
    assert "level" in source.x and not source.identifiers
    assert "area" in load(written(tmp_path, NOISE.assign(area=[f"Region {n % 20}" for n in ROWS])))[1].x
    for ages in (np.arange(20, 50), RANDOM.permutation(np.arange(20, 50))):
        assert "age" in load(written(tmp_path, NOISE[::20].assign(age=ages)))[1].x
    assert "pulse" in load(written(tmp_path, NOISE[::20].assign(pulse=RANDOM.permutation(30) + 60)))[1].x
    assert "n" not in load(written(tmp_path, NOISE[::20].assign(n=RANDOM.permutation(30) + 1)))[1].x


def test_equal_rows_and_images_stay_in_one_split(tmp_path):
    copies = RANDOM.permutation(np.repeat(ROWS, 3))
    path = written(tmp_path, NOISE.iloc[copies].assign(row=range(1800)))
    assert apart(copies, split(path).rows) and neighbour_error(load(path)[0]) > CHANCE
    np.savez(tmp_path / "a.npz", x=RANDOM.normal(size=(600, 8, 8))[copies], y=copies // 300)
    assert apart(copies, split(tmp_path / "a.npz").rows)


def test_rows_of_few_values_are_no_copies(tmp_path):
    a, b = RANDOM.integers(2, size=(2, 400))
    path = written(tmp_path, pd.DataFrame({"a": a, "b": b, "species": a ^ b}))
    assert neighbour_error(load(path)[0]) == 0 and "not kept together" in told(path)
    few = pd.DataFrame(ROWS[:56, None] // [1, 2, 4] % 2, columns=list("abc")).eval("species = a != b")
    assert neighbour_error(load(written(tmp_path, few))[0]) == 0
    symptoms = pd.DataFrame(RANDOM.random((1000, 20)) < 0.04).astype(int).add_prefix("s")
    assert linear_error(load(written(tmp_path, symptoms.assign(species=symptoms.any(axis=1))))[0]) < 0.03
    copied = pd.DataFrame(RANDOM.integers(2, size=(300, 13))).rename(columns={12: "species"}).iloc[ROWS // 2]
    assert apart(ROWS // 2, split(written(tmp_path, copied)).rows)


@pytest.mark.parametrize(
    "cells",
    [
        *(DAYS.strftime(form) for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y")),
        *(DAYS.strftime(form) for form in ("%d %B %Y", "%a %b %d", "%Y%m%d", "%Y-%m-%dT%H:%M:%SZ", "%Y年%m月%d日")),
        (DAYS - pd.Timestamp("1970-01-01")).total_seconds().astype(int),
        *(DAYS.strftime(form) for form in ("%m/%d", "%d-ene-%Y", "%d février %Y", "%d%m%Y", "%y%m%d")),
        45_292 + ROWS // 20,
        2024 + ROWS // 20 / 366,
        1.7e9 + np.cumsum(RANDOM.uniform(size=600)),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_a_date_is_left_out_and_named_however_it_is_spelt(tmp_path, cells):
    path = written(tmp_path, NOISE.assign(when=cells).sample(frac=1, random_state=0))
    assert linear_error(load(path)[0]) > CHANCE and "data.time and data.keep): when." in told(path)


@pytest.mark.parametrize("cells", [np.cumsum(RANDOM.uniform(size=600)), 45_292 + ROWS // 20], ids=["float", "serial"])
def test_a_column_that_rises_through_a_file_sorted_by_class_is_left_out(tmp_path, cells):
    path = written(tmp_path, NOISE.assign(t=cells))
    assert "t" not in load(path)[1].x and "data.keep): t." in told(path)


def test_a_copy_of_the_label_is_left_out_and_a_near_copy_is_named(tmp_path):
    near = NOISE["species"] ^ (ROWS % 50 == 0)
    path = written(tmp_path, NOISE.assign(target=np.array(["no", "yes"])[NOISE["species"]], discharged=near * 3.5))
    assert "under another name; see data.keep): target." in told(path) and "target" not in load(path)[1].x
    assert "validation: discharged (" in told(path) and "nearly decides" not in told(written(tmp_path, NOISE))


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %B %Y", "%Y%m%d"])
def test_the_latest_rows_are_the_test_split(tmp_path, form):
    order = RANDOM.permutation(600)
    days = DAYS[order] + pd.Timedelta(days=350)  # over the turn of a year
    path = written(tmp_path, NOISE.assign(day=days.strftime(form)))
    train, val, test = (days[rows] for rows in split(path, time="day").rows)
    assert train.max() < val.min() and val.max() < test.min() and (len(val), len(test)) == (120, 120)
    assert "Split by day" in told(path, time="day")


def test_groups_are_ordered_by_their_first_time(tmp_path):
    person, hour = ROWS % 100, ROWS % 100 * 10.5 + ROWS // 100 * 30
    rows = split(written(tmp_path, NOISE.assign(who=person, hour=hour)), group="who", time="hour").rows
    assert apart(person, rows) and set(person[rows[2]]) == set(range(80, 100))


@pytest.mark.parametrize(
    "days, cause",
    [
        (np.array(["01/02/2024", "02/01/2024", "03/03/2024"])[ROWS % 3], "which part of '01/02/2024' is the day"),
        (["2024-01-01", "", *DAYS[2:].strftime("%Y-%m-%d")], "empty in line 3"),
        (["2024-01-01", "soon", *DAYS[2:].strftime("%Y-%m-%d")], "'soon' in line 3"),
        (DAYS, "would not hold two classes"),
    ],
)
def test_times_that_cannot_order_the_rows(tmp_path, days, cause):
    with pytest.raises(UserError, match=cause):
        split(written(tmp_path, NOISE.assign(day=days)), time="day")


def test_a_test_file_is_the_test_split_in_whatever_form_it_was_saved(tmp_path):
    table = NOISE.assign(code=np.array(["01", "02", "3+"])[ROWS % 3], person_id=ROWS // 2)
    held = table[(ROWS % 12 < 2) | (ROWS == 2)].query("code != '3+'")
    path = written(tmp_path, table.drop(held.index))
    test = written(tmp_path, held.iloc[:, ::-1].rename(columns=str.upper).to_csv(sep=";", decimal=","), "test.csv")
    source, splits = read(path, test_path=str(test))
    found = source.x.iloc[np.sort(splits.rows[2])]
    np.testing.assert_array_equal(found, held[found.columns])
    assert "The test split is the data's own" in splits.statement


def test_training_rows_that_recur_in_the_users_test_set_are_left_out_and_counted(tmp_path):
    path, test = written(tmp_path, NOISE[ROWS % 5 > 0]), written(tmp_path, NOISE[ROWS % 10 < 2], "test.csv")
    source, splits = read(path, test_path=str(test))
    assert apart(source.x["f0"] + source.x["f1"] * np.pi, splits.rows) and len(splits.rows[2]) == 120
    assert "60 training examples" in splits.statement
    with pytest.raises(UserError, match="480 of the training examples belong with held-out ones"):
        split(path, test_path=str(path))


def test_arrays_keep_their_splits_and_their_groups(tmp_path):
    x, y = RANDOM.normal(size=(600, 3, 20)), ROWS % 2
    np.savez(tmp_path / "a.npz", x=x, y=y, subjects=ROWS // 60)
    assert apart(ROWS // 60, split(tmp_path / "a.npz").rows)
    np.savez(tmp_path / "a.npz", x=x[:500], y=y[:500], x_test=x[500:], y_test=y[500:])
    assert sorted(split(tmp_path / "a.npz").rows[2]) == list(range(500, 600))
    np.savez(tmp_path / "a.npz", x_train=x[:400], y_train=y[:400], x_val=x[400:500], y_val=y[400:500])
    np.savez(tmp_path / "b.npz", x=x[500:], y=y[500:])
    rows = split(tmp_path / "a.npz", test_path=str(tmp_path / "b.npz")).rows
    assert [sorted(part) for part in rows] == [list(range(400)), list(range(400, 500)), list(range(500, 600))]


def test_test_labels_that_training_lacks_are_named(tmp_path):
    x = RANDOM.normal(size=(60, 4))
    np.savez(tmp_path / "a.npz", x_train=x[:50], y_train=np.arange(50) % 2, x_test=x[50:], y_test=np.arange(10) % 3 + 1)
    with pytest.raises(UserError, match="labels '2', '3' occur in held-out examples"):
        split(tmp_path / "a.npz")


@pytest.mark.parametrize(
    "tops", [("training", "validation", "evaluation"), ("seg_train/seg_train", "val2017", "TestImages")]
)
def test_image_folders_keep_their_splits(tmp_path, tops):
    for top, count in zip(tops, (6, 2, 3)):
        for name in ("bus", "train"):
            (folder := tmp_path / top / name).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(RANDOM.integers(255, size=(8, 8), dtype=np.uint8)).save(folder / f"{number}.png")
    source, splits = read(tmp_path)
    assert splits.classes == ["bus", "train"] and list(map(len, splits.rows)) == [12, 4, 6]
    assert all(source.labels.index[rows].str.startswith(top).all() for rows, top in zip(splits.rows, tops))
    assert split(tmp_path / tops[0], test_path=str(tmp_path / tops[2])).classes == ["bus", "train"]


def test_classes_named_like_one_split_are_classes(tmp_path):
    for name in ("pre_training/mouse1", "pre_training/mouse2", "post_training/mouse1", "bus"):
        (tmp_path / name).mkdir(parents=True)
        for number in range(5):
            Image.fromarray(RANDOM.integers(255, size=(8, 8), dtype=np.uint8)).save(tmp_path / name / f"{number}.png")
    assert split(tmp_path).classes == ["bus", "post_training", "pre_training"]
