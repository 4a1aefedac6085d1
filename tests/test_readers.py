"""Every row is read or named, no wild value flattens the rest, and a saved model reads files as training did."""

import io
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import linear_error, load, read, split, told, written
from sklearn.datasets import load_digits, load_iris

from pipeline.data.encoding import encode
from pipeline.data.mismatch import check_match
from pipeline.data.new_examples import read_examples
from pipeline.errors import UserError

RANDOM = np.random.default_rng(0)
FLOWERS = load_iris()
IRIS = pd.DataFrame(FLOWERS.data, columns=["sl", "sw", "pl", "pw"]).assign(species=FLOWERS.target_names[FLOWERS.target])
DIGITS = load_digits()


def with_notes(notes, delimiter=","):
    """Iris with a column of notes, typed without any care for quotes."""
    lines = IRIS.to_csv(index=False, sep=delimiter).splitlines()
    return "".join(f"{line}{delimiter}{notes.get(number, 'fine')}\n" for number, line in enumerate(lines, 1))


@pytest.mark.parametrize(
    "content, cause",
    [
        (with_notes({11: '"big', 121: '"big'}), "quote opens in line 11 and closes 110 lines later"),
        (with_notes({11: '"', 12: '"'}, "\t"), "quote opens in line 11 and closes 1 lines later"),
        ("Title\n" + with_notes({11: '"big'}), "quote opens in line 12"),
        ("Title\n" + with_notes({11: "a,b"}), "line 12 does not fit the header"),
    ],
    ids=["two quotes", "dittos", "one quote", "a long row"],
)
def test_rows_that_a_quote_would_swallow_are_refused_by_line(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        load(written(tmp_path, content))


def test_inch_marks_and_quoted_line_breaks_lose_no_row(tmp_path):
    path = written(tmp_path, with_notes({3: '5" pot', 5: '"wet, cold,\nwindy, dark, late, and, so on"', 9: '7" pot'}))
    assert list(load(path)[1].labels.index) == [*range(2, 6), *range(7, 153)] and "in the lines 5." in told(path)


def test_a_value_equal_to_the_labels_name_is_no_header(tmp_path):
    table = IRIS.assign(species=IRIS["species"].replace("versicolor", "species"))
    for content in (
        table.to_csv(index=False).replace("\n", ",\n").replace(",\n", "\n", 1),
        table.to_csv(index_label=False),
    ):
        assert len(load(written(tmp_path, content))[1].x) == 150


@given(st.lists(st.sampled_from(["row", "row", "blank", "unlabelled", "missing", "header", "break"]), max_size=30))
def test_every_line_is_read_or_named(tmp_path_factory, kinds):
    lines = {"blank": ",,", "unlabelled": "1.5,x,", "missing": "NA,NA,NA", "header": "a,b,species"}
    lines |= {"row": "{},x,one", "break": '{},"x\ny",two'}
    text, expected = "a,b,species\n", {"read": [], "named": []}
    for kind in [*kinds, *["row", "break"] * 8]:
        if kind != "blank":
            expected["read" if kind in ("row", "break") else "named"].append(text.count("\n") + 1)
        text += lines[kind].format(RANDOM.normal()) + "\n"
    source, _ = read(written(tmp_path_factory.mktemp("lines"), text))
    assert list(source.labels.index) == expected["read"]
    assert sorted(line for names in source.unread.values() for line in names) == expected["named"]


def test_labels_that_may_be_thousands_do_not_merge(tmp_path):
    labels = np.array(["1", "1,000", "2.0", "2"])[np.arange(150) % 4]
    assert split(written(tmp_path, IRIS.assign(species=labels))).classes == ["1", "1,000", "2"]


def test_a_unit_is_no_category_and_two_units_are_refused(tmp_path):
    mass = RANDOM.integers(50, 110, 150)
    data, source = load(written(tmp_path, IRIS.assign(mass=[f"{value} kg" for value in mass])))
    assert data.shape == (5,) and list(source.x["mass"]) == list(mass)
    with pytest.raises(UserError, match=r"numbers in kg.*'160 lb'"):
        encode(data.encoding, IRIS.assign(mass="160 lb"))
    with pytest.raises(UserError, match="numbers in kg, but '160 lb' in line 2"):
        load(written(tmp_path, IRIS.assign(mass=["160 lb", *(f"{value} kg" for value in mass[1:])])))


def test_bytes_and_lists_in_parquet(tmp_path):
    path = written(tmp_path, IRIS.assign(img=[b"\xff\xd8"] * 150, tags=[[1, 2]] * 150).to_parquet(), "a.parquet")
    assert load(path)[0].shape == (4,) and "(bytes or lists): img, tags." in told(path)
    with pytest.raises(UserError, match="label column 'species' holds bytes or lists"):
        load(written(tmp_path, IRIS.assign(species=[[name] for name in IRIS["species"]]).to_parquet(), "a.parquet"))


@pytest.mark.parametrize("name", ["a.xlsx", "a.csv.gz", "a.npy", "a.npz", "a.parquet"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    with pytest.raises(UserError, match=name):
        load(written(tmp_path, IRIS, name))


def test_an_npy_file_takes_its_labels_from_a_file_a_column_or_a_field(tmp_path):
    arrays = {"x": FLOWERS.data, "y": FLOWERS.target, "both": np.c_[FLOWERS.data, FLOWERS.target]}
    for name, array in (arrays | {"records": IRIS.assign(species=FLOWERS.target).to_records(False)}).items():
        np.save(tmp_path / name, array)
    expected = load(written(tmp_path, IRIS))[0].test
    for name, label in (("x", str(tmp_path / "y.npy")), ("both", "-1"), ("records", "species")):
        found = load(tmp_path / f"{name}.npy", label=label)[0].test
        assert np.array_equal(found.x, expected.x) and np.array_equal(found.y, expected.y)
    with pytest.raises(UserError, match=r"Set data\.label"):
        load(tmp_path / "x.npy", label="species")
    np.save(tmp_path / "objects", np.array([{}] * 9))
    with pytest.raises(UserError, match="never unpickled"):
        load(tmp_path / "objects.npy")


@pytest.mark.parametrize("rows", [[3], [3, 60, 70, 80, 110, 140]])
def test_a_sentinel_does_not_flatten_a_column(tmp_path, rows):
    table = IRIS[["pl", "pw", "species"]].copy()
    table.loc[rows, "pl"] = -9999
    path = written(tmp_path, table)
    data, _ = load(path)
    tame = encode(data.encoding, IRIS)[:, 0]
    assert tame.std() > 0.8 and np.corrcoef(tame, IRIS["pl"])[0, 1] > 0.9999 and "pl (-9999 in line 5" in told(path)


def test_a_common_sentinel_among_few_values_is_wild_too(tmp_path):
    path = written(tmp_path, IRIS.assign(answer=RANDOM.choice([1, 2, 3, 4, 5, -9999, -9999], 150)))
    steps = np.diff(encode(load(path)[0].encoding, IRIS[:6].assign(answer=[-9999, 1, 2, 3, 4, 5]))[:, -1])
    assert steps.min() > 0.4 and "answer (-9999" in told(path)


def test_codes_and_large_amounts_are_inputs(tmp_path):
    forms = [f"{year}{letter}" for year in range(5, 13) for letter in "abc"]
    table = IRIS.assign(form=RANDOM.choice(forms, 150), revenue=RANDOM.uniform(9e8, 2e9, 150))
    assert {"form", "revenue"} <= set(load(written(tmp_path, table))[1].x)


def test_records_keep_their_field_names(tmp_path):
    table = IRIS.assign(species=FLOWERS.target, patient_id=np.arange(150) // 3)
    np.save(tmp_path / "a.npy", table.to_records(False))
    np.save(tmp_path / "b.npy", table.iloc[:, ::-1].to_records(False))
    data, source = load(tmp_path / "a.npy")
    new = read_examples(tmp_path / "b.npy", data.encoding)
    assert list(source.identifiers) == ["patient_id"] and new.reset_index(drop=True).equals(IRIS.iloc[:, :4])


def test_levels_far_apart_and_long_tails_are_not_wild(tmp_path):
    table = IRIS.assign(
        dose=[0, 1, 2, 100, 1000] * 30, income=np.exp(RANDOM.normal(size=150)), rare=np.arange(150) == 7
    )
    assert "Wild" not in told(written(tmp_path, table))


@pytest.mark.parametrize("dtype, hot", [(np.float64, 65535), (np.uint8, 255), (np.float32, -9999)])
def test_a_hot_pixel_does_not_flatten_the_images(tmp_path, dtype, hot):
    x = DIGITS.images.astype(dtype)
    x[:5, 0, 0] = hot
    np.savez(tmp_path / "a.npz", x=x, y=DIGITS.target)
    data, _ = load(tmp_path / "a.npz")
    assert (data.encoding["low"], data.encoding["high"]) == (0, 16) and linear_error(data) < 0.05
    assert f"({hot} in example 0 and 4 more)" in told(tmp_path / "a.npz")
    check_match(data.encoding, x)


def test_a_spike_does_not_flatten_a_series(tmp_path):
    x = RANDOM.normal(size=(60, 2, 30))
    x[:9, 1, 0] = 1e6
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(60) % 2)
    assert load(tmp_path / "a.npz")[0].train.x[:, :, 1:].std((0, 2)) == pytest.approx(1, abs=0.1)


def picture_folder(folder, images, suffix="png"):
    for number, image in enumerate(images):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(number % 2) / f"{number:02}.{suffix}")
    return np.concatenate([images[::2], images[1::2]])  # in the order of their paths


@pytest.mark.parametrize("dtype, scale", [(np.int32, -60), (np.int32, 100_000), (np.float32, 0.01)])
def test_tiff_values_are_read_as_stored(tmp_path, dtype, scale):
    stored = picture_folder(tmp_path, (DIGITS.images[:20] * scale).astype(dtype), "tif")
    np.testing.assert_array_equal(load(tmp_path)[1].x[:, 0], stored)


@pytest.mark.parametrize("side", [13_000, 50_000])
def test_a_huge_picture_is_refused_before_it_is_decoded(tmp_path, side):
    picture_folder(tmp_path, (DIGITS.images[:20] * 15).astype(np.uint8))
    small = (tmp_path / "0" / "00.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    (tmp_path / "0" / "huge.png").write_bytes(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    with pytest.raises(UserError, match=r"huge\.png has .*pixels.* 100,000,000"):
        load(tmp_path)


def test_a_file_of_new_rows_is_encoded_as_in_training_however_it_was_saved(tmp_path):
    table = IRIS.assign(code=["01", "02", "3+"] * 50, mass=RANDOM.integers(1000, 9000, 150))
    recipe = load(written(tmp_path, table))[0].encoding
    new = table.query("code != '3+'").drop(columns="species").iloc[:, ::-1]
    german = new.assign(mass=[f"{mass:,}".replace(",", ".") for mass in new["mass"]]).rename(columns=str.upper)
    new.to_excel(book := io.BytesIO(), index=False)
    files = {"a.csv": "Batch 2\n\n" + german.to_csv(sep=";", decimal=","), "a.xlsx": book.getvalue()}
    for name, content in (files | {"a.parquet": new.to_parquet()}).items():
        found = read_examples(written(tmp_path, content, name), recipe)
        np.testing.assert_array_equal(encode(recipe, found), encode(recipe, new))
    with pytest.raises(UserError, match="lacks the columns sl"):
        read_examples(written(tmp_path, new.drop(columns="sl")), recipe)


def test_new_pictures_are_encoded_as_in_training(tmp_path):
    picture_folder(tmp_path, RANDOM.integers(255, size=(20, 30, 40), dtype=np.uint8))
    data, source = load(tmp_path)
    np.testing.assert_array_equal(read_examples(tmp_path, data.encoding), source.x)
    np.testing.assert_array_equal(read_examples(tmp_path / "1" / "01.png", data.encoding), source.x[10:11])
