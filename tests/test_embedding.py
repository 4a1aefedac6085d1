"""`data.embed`, with small random models in Hugging Face's own format."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from samples import read, written
from sklearn.datasets import load_digits
from torch import nn
from typer.testing import CliRunner
from workspaces import Workspace, stages_run

from pipeline import run_study, vib, views
from pipeline.cli import app
from pipeline.data.backbones import open_backbone
from pipeline.data.derived import of_own
from pipeline.data.mismatch import Preparer
from pipeline.data.settings import DataSettings
from pipeline.ei import measure_model
from pipeline.errors import UserError
from pipeline.settings import parse

transformers = pytest.importorskip("transformers")
WORDS = ["good", "bad", "film", "plot", "long", "short", "the", "a", "very", "old"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
ONLY = {"seeds": [0], "betas": [0.001], "baselines": {}, "betas_2d": [], "betas_vae": [], "classical": [], "steps": 150}
ONLY |= {"attacks": {"epsilons": []}, "hidden": [], "learning_rate": 0.02}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder / "text")
    transformers.BertModel(transformers.BertConfig(vocab_size=15, **SIZES)).save_pretrained(folder / "text")
    config = transformers.ViTConfig(image_size=16, patch_size=8, initializer_range=0.3, **SIZES)
    transformers.ViTForImageClassification(config).save_pretrained(folder / "pictures")
    scaling = {"size": {"height": 16, "width": 16}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (folder / "pictures/preprocessor_config.json").write_text(
        json.dumps({"image_processor_type": "ViTImageProcessor", **scaling})
    )
    return folder


@pytest.fixture(scope="module")
def reviews():
    random = np.random.default_rng(0)
    mood = random.choice(WORDS[:2], 200)
    texts = [" ".join([word, word, *random.choice(WORDS[2:], random.integers(3, 7))]) for word in mood]
    return pd.DataFrame({"review": texts, "stars": random.normal(size=200), "species": mood})


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, digits = tmp_path_factory.mktemp("pictures"), load_digits()
    for number in np.flatnonzero(digits.target < 2)[:80]:
        (folder / str(digits.target[number])).mkdir(exist_ok=True)
        picture = Image.fromarray((digits.images[number] * 15).astype(np.uint8)).resize((40 + number % 3, 32))
        picture.save(folder / f"{digits.target[number]}/{number:03}.png")
    return folder


def prepared(path, embed, **changes):
    source, splits = read(path, embed=embed, **changes)
    return of_own(source, splits, parse(DataSettings, {"embed": embed} | changes)), splits


def unscaled(data, x):
    about = data.encoding["embed"]
    return x[:, : len(about["mean"])] * about["scale"] + about["mean"]


def test_a_text_column_is_the_models_mean_token_beside_the_other_columns(models, reviews, tmp_path):
    datasets, splits = prepared(written(tmp_path, reviews), str(models / "text"))
    tokenizer, model = (
        kind.from_pretrained(models / "text") for kind in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    texts, data = reviews["review"][splits.rows[2]], datasets["main"]
    with torch.no_grad():
        expected = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in texts]
    np.testing.assert_allclose(unscaled(data, data.test.x), torch.stack(expected), atol=1e-4)
    assert data.shape == (17,) and np.abs(data.train.x.mean(0)).max() < 1e-4
    np.testing.assert_allclose(Preparer(data.encoding)(tmp_path / "table.csv")[splits.rows[2]], data.test.x, atol=1e-4)


def test_equal_texts_stay_in_one_split_whatever_their_other_columns(models, reviews, tmp_path):
    twice = pd.concat([reviews, reviews.assign(stars=-reviews["stars"])[:150]], ignore_index=True)
    _, splits = prepared(written(tmp_path, twice), str(models / "text"))
    assert set(twice["review"][splits.rows[0]]).isdisjoint(twice["review"][splits.rows[2]])


def test_pictures_get_the_models_own_preprocessing_and_no_random_pooler(models, pictures):
    datasets, splits = prepared(pictures, str(models / "pictures"))
    paths = [sorted(pictures.glob("*/*.png"))[row] for row in splits.rows[2]]
    processor = transformers.AutoImageProcessor.from_pretrained(models / "pictures")
    model = transformers.ViTForImageClassification.from_pretrained(models / "pictures").vit
    with torch.no_grad():
        expected = model(**processor([Image.open(path).convert("RGB") for path in paths], return_tensors="pt"))
    np.testing.assert_allclose(
        unscaled(datasets["main"], datasets["main"].test.x), expected.last_hidden_state[:, 0], atol=1e-4
    )
    assert datasets["pictures"].test.x.dtype == np.uint8 and datasets["pictures"].shape == (3, 16, 16)


def test_predict_takes_raw_text_and_notices_other_weights(models, reviews, tmp_path):
    result = run_study("vib", list(reviews["review"]), reviews["species"], data={"embed": str(models / "text")}, **ONLY)
    (path := tmp_path / "model").write_bytes(result.files["model.safetensors"])
    assert np.mean(vib.load(path).predict(list(reviews["review"])) == reviews["species"]) > 0.95
    with pytest.raises(UserError, match="as a list"):
        vib.load(path).predict("a good film")
    model = vib.load(path)
    model.about["encoding"]["embed"]["weights"] = "others"
    with pytest.raises(UserError, match="other weights"):
        model.predict(["good"])


def test_views_are_drawn_before_the_frozen_model(tmp_path):
    seen = []

    class Frozen(nn.Module):
        def __init__(self, shape):
            super().__init__()
            self.layer = nn.Linear(64, 24)

        def forward(self, x):
            seen.append(x.clone())
            return self.layer(x.flatten(1))

    def upside_down(x, setting, generator):
        return x, -x

    x, y = load_digits().images[:200], load_digits().target[:200]
    options = {"families": {"mask": [0.1]}, "custom": {"own": {"function": upside_down, "settings": [1]}}}
    result = run_study("views", x, y, data={"embed": Frozen}, seeds=[0, 1], steps=10, final_factor=1, **options)
    assert sum(len(batch) for batch in seen if batch.min() < 0) == 2 * (2 * 120 + 40 + 40)  # once for both seeds
    assert result.tables["left_out"]["family"].item() == "mask" and result.table["probe_accuracy"].min() > 0.7
    (path := tmp_path / "model").write_bytes(result.files["model.safetensors"])
    model = views.load(path, upside_down, embed=Frozen)
    assert model.views(x)[1].shape == (200, 1, 8, 8) and model.encode(x).shape == (200, 256)
    with pytest.raises(UserError, match=r"load\(path, embed="):
        views.load(path)


@pytest.mark.long
def test_embedded_pictures_without_labels_go_through_a_workspace(models, pictures, tmp_path):
    options = ("--data", pictures, "--embed", models / "pictures")
    study = Workspace.init(
        tmp_path / "study", "data.task=none", "views.families={augment: [0.1, 0.5]}", options=options
    )
    assert "embed: 100%" in study.repro().stderr and stages_run(study.repro().stdout) == ["check"]
    study.assert_whole("vib", "views", "ei")
    assert vib.load(study.path / "results/vib/model.safetensors").encode(pictures).shape == (80, 8)
    assert views.load(study.path / "results/views/model.safetensors").views(pictures)[0].shape == (80, 3, 16, 16)


def test_pickled_weights_and_a_models_own_code_are_refused(models, reviews, tmp_path):
    path, config = written(tmp_path, reviews), json.loads((models / "text/config.json").read_text())
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}})
    )
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    torch.save({}, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="no safetensors"):
        prepared(path, str(folder))
    (folder / "model.safetensors").write_bytes((models / "text/model.safetensors").read_bytes())
    with pytest.raises(UserError, match="cannot be loaded"):
        prepared(path, str(folder))
    assert not (tmp_path / "ran").exists()


def test_kernels_that_a_models_settings_name_are_not_used(models, tmp_path):
    folder = shutil.copytree(models / "text", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"attn_implementation": "flex_attention"}))
    assert open_backbone("model", folder, for_text=True).model.config._attn_implementation == "eager"


def test_a_model_that_does_not_fit_the_data_is_named(models, reviews, pictures, tmp_path):
    for path, model, cause in (
        (pictures, models / "text", "no model of pictures"),
        (written(tmp_path, reviews), models / "pictures", "no model of text"),
        (written(tmp_path, reviews.assign(title=reviews["review"] + " a"), "two.csv"), models / "text", r"data\.text"),
        (pictures, "/no/such/folder", "is no folder"),
    ):
        with pytest.raises(UserError, match=cause):
            prepared(path, str(model))


def ei_command(*arguments):
    return CliRunner().invoke(app, ["ei", *map(str, arguments), "--relative-tolerance", "0.05", "--no-shuffled"])


def test_ei_of_a_model_of_text_equals_that_on_its_tokens(models, reviews, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lines.txt").write_text("\r\n\r\n".join(reviews["review"]), "utf-8-sig")
    tokens = transformers.AutoTokenizer.from_pretrained(models / "text")(
        list(reviews["review"]), padding=True, return_tensors="pt"
    )
    model = transformers.AutoModel.from_pretrained(models / "text")
    expected = measure_model(model, tokens, layers="*.dense", shuffled=False, max_samples=2**18)
    for data in (written(tmp_path, reviews), "lines.txt"):
        done = ei_command(models / "text", "--data", data, "--examples", 200, "--layer", "*.dense", "--csv", "ei.csv")
        assert done.exit_code == 0 and "encoder.layer.0.intermediate.dense" in done.output, done.output
        assert list(pd.read_csv("ei.csv")["ei_parts"]) == pytest.approx(list(expected["ei_parts"]), rel=1e-3, abs=1e-4)
    assert (tmp_path / "ei.pdf").read_bytes().startswith(b"%PDF")


def test_ei_of_a_model_of_pictures_has_its_head_and_replaces_no_file(models, pictures, tmp_path):
    options = ["--data", pictures, "--layer", "classifier", "--layer", "*patch*", "-o", tmp_path / "mine.pdf"]
    done = ei_command(models / "pictures", *options)
    assert done.exit_code == 0 and "classifier" in done.output and "patch_embeddings" in done.output
    (tmp_path / "mine.pdf").write_text("mine")
    for arguments, cause in (
        ([models / "pictures", *options], "not replaced"),
        ([models / "pictures"], "needs --data"),
        ([models / "pictures/model.safetensors", "--data", pictures], "weights alone"),
        ([models / "text", "--data", pictures, "-o", tmp_path / "new.pdf"], "no model of pictures"),
    ):
        done = ei_command(*arguments)
        assert done.exit_code == 1 and cause in done.output
    assert (tmp_path / "mine.pdf").read_text() == "mine"
