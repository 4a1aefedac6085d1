"""Own data, as people save it."""

import csv
import functools
import gzip
import hashlib
import http.server
import io
import threading

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from samples import load, split, written

from pipeline.data import builtin, source
from pipeline.data.encoding import encode
from pipeline.data.mismatch import check_match
from pipeline.errors import UserError

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "length": RANDOM.normal(5, 1, 60).round(2),
        "mass": RANDOM.normal(2500, 1500, 60).round(1),
        "site": RANDOM.choice(["Zürich", "north, upper", "east"], 60),
        "species": np.repeat(["None", "größe", "=SUM(A1)"], 20),
    }
)
TABLE.loc[5, "length"] = np.nan
CLEAN = TABLE.to_csv(index=False)
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",")


def grouped(mark):
    swap = str.maketrans(",.", ".,") if mark == "," else {}
    return TABLE.assign(mass=TABLE["mass"].map(lambda value: f"{value:,.1f}".translate(swap)))


def workbook():
    """With a sheet of notes first, a title, and some numbers typed as text."""
    with pd.ExcelWriter(file := io.BytesIO(), engine="openpyxl") as book:
        pd.DataFrame({"about": ["a survey"], "by": ["us"]}).to_excel(book, sheet_name="Notes", index=False)
        typed = TABLE.assign(mass=[*grouped(",")["mass"][:9], *TABLE["mass"][9:]])
        typed.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Field notes"
        for cell in book.sheets["Data"]["E"][3:]:
            cell.data_type = "s"  # or =SUM(A1) would be written as a formula
    return file.getvalue()


VARIANTS = {
    "semicolons and decimal commas": GERMAN,
    "thousands with points": grouped(",").to_csv(index=False, sep=";", decimal=","),
    "thousands with commas": grouped(".").to_csv(index=False),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n", 3),
    "title": 'Field notes, 5" pots\nspecies;;;\n\n' + GERMAN,
    "label's spelling": CLEAN.replace("species", " Species "),
    "spaces": CLEAN.replace(",größe", ", größe "),
    "missing as n/a": TABLE.to_csv(index=False, na_rep="n/a"),
    "margin": CLEAN.replace("\n", ",,\n"),
    "trailing commas": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "a semicolon in a name": CLEAN.replace("length", "length; cm"),
    "a count with a slip": TABLE.assign(line=np.arange(60).clip(1)).to_csv(index=False),
    "R's row names": TABLE.rename(index=lambda row: f"r{row}").to_csv(sep="\t", index_label=False),
    "R's spaces": TABLE.to_csv(sep=" ", index_label=False, na_rep="NA", quoting=csv.QUOTE_NONNUMERIC),
    "units": TABLE.assign(mass=[f"{mass} kg" for mass in TABLE["mass"]]).to_csv(index=False),
    "two files joined": CLEAN.replace("\n", "\n" + CLEAN.splitlines()[0] + "\n", 1),
    "csv.gz": gzip.compress(GERMAN.encode()),
    "xlsx": workbook(),
    "footer": CLEAN + "Total,150000,,\n",
    "row numbers": TABLE.to_csv(),
    "identifiers": TABLE.assign(
        serial=np.arange(60) ** 2, tag=[f"P{n}" for n in range(60)], sample_id=RANDOM.permutation(999)[:60]
    ).to_csv(index=False),
    "parquet": TABLE.set_index(np.arange(60) * 3).to_parquet(),
}


FORMATS = ("parquet", "csv.gz", "xlsx")


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_as_people_save_it_equals_the_clean_one(tmp_path, name):
    clean, _ = load(written(tmp_path, CLEAN))
    data, found = load(written(tmp_path, VARIANTS[name], f"saved.{name}" if name in FORMATS else "saved.csv"))
    assert data.classes == clean.classes == ["=SUM(A1)", "None", "größe"]
    np.testing.assert_allclose(found.x["mass"], TABLE["mass"])
    np.testing.assert_allclose(data.train.x, clean.train.x, atol=1e-6)
    np.testing.assert_array_equal(data.test.y, clean.test.y)


def test_what_is_left_out_is_named_and_can_be_kept(tmp_path):
    path = written(tmp_path, VARIANTS["identifiers"])
    notes = " ".join(load(path)[1].notes)
    assert all(name in notes for name in ("serial", "tag", "sample_id", "Missing cells: 1"))
    assert list(load(path, keep=["Serial"], drop=["mass"])[1].x) == ["length", "site", "serial"]


@pytest.mark.parametrize(
    "content, changes, cause",
    [
        (CLEAN, {"label": "kind"}, "no column named 'kind'.*length, mass, site, species"),
        (CLEAN, {"label": "", "task": "classify"}, "no label column chosen"),
        (TABLE.assign(species="a").to_csv(index=False), {}, "a single class, 'a'"),
        (CLEAN + "1,2,east,rare\n", {}, "'rare' has 1"),
        (CLEAN + "1,2,east,Größe\n", {}, "letter case"),
        (CLEAN + "1,2O,east,größe\n", {}, "'mass'.*'2O' in line 62"),
        (CLEAN + "1,inf,east,größe\n", {}, "'mass' is infinite in line 62"),
        (CLEAN + "1,2,5,east,größe\n", {}, "does not fit the header"),
        ("a;species\n" + "1.234;x\n987;y\n" * 9, {}, "data.decimal"),
        (CLEAN, {"drop": ["weight"]}, "data.drop"),
        ("", {}, "empty"),
        (b"PK\x03\x04\x00\x00\x00\x01", {}, "no text table"),
    ],
)
def test_a_bad_table_names_its_cause(tmp_path, content, changes, cause):
    with pytest.raises(UserError, match=cause):
        load(written(tmp_path, content), **changes)


def test_a_tick_box_is_an_input(tmp_path):
    data, _ = load(written(tmp_path, TABLE.assign(tick=[1] * 20 + [None] * 40).to_csv(index=False)))
    np.testing.assert_array_equal(data.train.x[:, -1] > 0, data.train.y == 1)


def test_a_column_left_out_of_an_array_stays_out_of_predictions(tmp_path):
    x = np.c_[np.arange(60), RANDOM.normal(size=60)]
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(60) // 30)
    assert list(encode(load(tmp_path / "a.npz")[0].encoding, x).any(0)) == [False, True]


@pytest.mark.parametrize("mark", ".,")
def test_new_rows_are_read_as_the_training_file_was(tmp_path, mark):
    plain = TABLE.assign(share=np.arange(60) * 7 % 20 / 100, rooms=["1", "2", None, "3+"] * 15)
    typed = plain.assign(mass=grouped(mark)["mass"] + " €", share=[f"{share:.0%}" for share in plain["share"]])
    path = written(tmp_path, typed.to_csv(index=False, sep=";", decimal=mark))
    recipe = load(path)[0].encoding
    expected, new = encode(recipe, plain), pd.read_csv(path, sep=";")
    for rows in (new, new.set_axis([0] * 60), new.assign(mass=[*plain["mass"][:30], *new["mass"][30:]])):
        np.testing.assert_allclose(encode(recipe, rows), expected, atol=1e-6)
    np.testing.assert_allclose(encode(recipe, pd.read_csv(path, sep=";", nrows=3)), expected[:3], atol=1e-6)
    with pytest.raises(UserError, match=r"'mass' must hold numbers .* not 'heavy'"):
        encode(recipe, new.assign(mass="heavy"))


def test_new_rows_whose_thousands_pandas_took_for_decimals_are_refused(tmp_path):
    plain = TABLE.assign(mass=RANDOM.integers(1000, 90_000, 60))
    typed = plain.assign(mass=[f"{mass:,}".replace(",", ".") for mass in plain["mass"]])
    path = written(tmp_path, typed.to_csv(index=False, sep=";", decimal=","))
    recipe = load(path)[0].encoding
    with pytest.raises(UserError, match=r"'mass' .* dtype=str"):
        check_match(recipe, pd.read_csv(path, sep=";"))
    for rows in (pd.read_csv(path, sep=";", dtype=str), pd.read_csv(path, sep=";", decimal=","), plain):
        check_match(recipe, rows)
        np.testing.assert_array_equal(encode(recipe, rows), encode(recipe, plain))


def test_levels_that_arrive_as_numbers_keep_their_inputs(tmp_path):
    table = TABLE.assign(code=["01", "02", "X"] * 20, ill=[True, False] * 30)
    recipe = load(written(tmp_path, table.to_csv(index=False)))[0].encoding
    rows = table.head(2).drop(columns="species").assign(code=[1, 2], ill=[1, 0])
    for new in (rows, rows.astype({"code": float}).to_numpy(), pd.DataFrame(rows.to_numpy())):
        np.testing.assert_array_equal(encode(recipe, new), encode(recipe, table.head(2)))
    with pytest.raises(UserError, match="'mass' must hold numbers"):
        encode(recipe, rows.assign(mass=pd.Timestamp("2020-01-01")))
    with pytest.raises(UserError, match="two columns are named 'mass'"):
        encode(recipe, pd.concat([rows, rows["mass"]], axis=1))


def test_scaling_is_fitted_on_the_training_split_alone(tmp_path):
    data, found = load(written(tmp_path, CLEAN))
    held_out = np.concatenate(split(written(tmp_path, CLEAN)).rows[1:])
    changed = TABLE.copy()
    changed.loc[held_out, ["length", "site"]] = [99.0, "elsewhere"]
    changed.loc[held_out, "mass"] *= -5
    other, _ = load(written(tmp_path, changed.to_csv(index=False)))
    assert other.encoding == data.encoding and np.array_equal(other.train.x, data.train.x)
    np.testing.assert_array_equal(encode(data.encoding, TABLE.iloc[:, ::-1]), encode(data.encoding, found.x))


@pytest.mark.parametrize(
    "shape, kind, prepared",
    [
        ((30, 7), "table", (7,)),
        ((30, 28, 28), "image", (1, 14, 14)),
        ((30, 20, 28, 3), "image", (3, 10, 14)),
        ((30, 3, 50), "series", (3, 50)),
        ((30, 50, 3), "series", (3, 50)),
    ],
)
def test_arrays(tmp_path, shape, kind, prepared):
    np.savez(tmp_path / "a.npz", X=RANDOM.normal(size=shape), labels=np.arange(30) % 2 * 8 + 2)
    data, _ = load(tmp_path / "a.npz")
    assert (data.kind, data.shape, data.classes) == (kind, prepared, ["2", "10"])
    assert encode(data.encoding, RANDOM.normal(size=shape)).shape[1:] == prepared


@pytest.mark.parametrize(
    "high, images, cause",
    [
        (255, np.ones((2, 28, 28)), "reach 1,"),
        (1, np.full((2, 28, 28), 255), "reach 255"),
        (1, np.ones((28, 28, 1)), "batch"),
    ],
)
def test_new_images_in_other_units_or_without_a_batch_axis_are_refused(high, images, cause):
    recipe = {"shape": [1, 14, 14], "low": 0.0, "high": high}
    check_match(recipe, np.full((2, 28, 28, 1), high, np.uint8))
    with pytest.raises(UserError, match=cause):
        check_match(recipe, images)


@pytest.mark.parametrize(
    "arrays, cause",
    [
        ({"x": np.ones((30, 12, 40)), "y": np.arange(30) % 2}, "data.kind"),
        ({"x": np.ones((30, 3)), "y": np.arange(20)}, "do not match"),
        ({"x": np.ones((30, 3)), "y": np.array([{}] * 30)}, "never unpickled"),
        ({"a": np.ones((30, 3)), "b": np.ones(30)}, "no array of labels.*a, b"),
    ],
)
def test_bad_arrays_name_their_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=cause):
        load(tmp_path / "a.npz")


def test_limits_are_checked_before_loading(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", x=np.ones((60, 3)), y=np.ones(60))
    paths = [tmp_path / "a.npz", written(tmp_path, CLEAN), written(tmp_path, VARIANTS["parquet"], "a.parquet")]
    monkeypatch.setitem(source.LIMITS, "rows", 50)
    for loader in ("numpy.load", "pandas.read_csv", "pyarrow.parquet.ParquetFile.read"):
        monkeypatch.setattr(loader, lambda *args, **kwargs: pytest.fail("loaded"))
    for path in paths:
        with pytest.raises(UserError, match="rows, and the limit is 50"):
            load(path)


def test_a_folder_of_images(tmp_path):
    for name, colour in (("$x_1$", (255, 0, 0, 255)), ("clear", (0, 0, 0, 0))):
        (tmp_path / name).mkdir()
        (tmp_path / name / "Thumbs.db").write_text("no image")
        for number in range(5):
            Image.new("RGBA", (40 + number, 40 + number), colour).save(tmp_path / name / f"{number}.PNG")
    data, found = load(tmp_path, group="none")
    assert data.shape == (3, 14, 14) and data.classes == ["$x_1$", "clear"] and len(*found.unread.values()) == 2
    np.testing.assert_array_equal(data.train.x.mean((2, 3)), np.array([[1, 0, 0], [1, 1, 1]])[data.train.y])
    (tmp_path / "clear" / "cut.jpg").write_bytes(b"\xff\xd8")
    with pytest.raises(UserError, match=r"cut\.jpg cannot be read"):
        load(tmp_path)


def idx_folder(folder):
    folder.mkdir()
    for prefix, count in (("train", 40), ("t10k", 10)):
        labels = np.arange(count, dtype=np.uint8) % 2
        for name, array in (
            ("images-idx3", np.tile(labels[:, None, None] * 255, (1, 28, 28))),
            ("labels-idx1", labels),
        ):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    return folder


def test_an_idx_folder_keeps_its_own_test_set(tmp_path):
    data, _ = load(idx_folder(tmp_path / "idx"), group="none")
    assert [len(split.y) for split in (data.train, data.val, data.test)] == [32, 8, 10]
    np.testing.assert_array_equal(data.test.x.mean((1, 2, 3)), data.test.y)
    cut = tmp_path / "idx" / "train-images-idx3-ubyte.gz"
    cut.write_bytes(cut.read_bytes()[:40])
    with pytest.raises(UserError, match="no whole IDX file"):
        load(tmp_path / "idx")


def test_a_download_is_checksummed(tmp_path, monkeypatch):
    folder = idx_folder(tmp_path / "mirror")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}/"
        with pytest.raises(UserError, match="does not match the known hash"):
            builtin.download(mirror)
        monkeypatch.setattr(
            builtin, "CHECKSUMS", {p.name: f"md5:{hashlib.md5(p.read_bytes()).hexdigest()}" for p in folder.iterdir()}
        )
        assert [len(part.x) for part in builtin.read_idx(builtin.download(mirror))] == [40, 10]
        server.shutdown()


def test_a_long_table_whose_blocks_differ(tmp_path):
    values = RANDOM.normal(size=300_000).round(2)
    text = pd.DataFrame({"a": values, "species": np.arange(len(values)) % 2}).to_csv(index=False, sep=";", decimal=",")
    _, found = load(written(tmp_path, text + "1.234,5;0\n"))
    np.testing.assert_allclose(found.x["a"], [*values, 1234.5])
