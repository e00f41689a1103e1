"""A transformer that is not what it seems is mended or refused, and never changes a score."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants

from dedup.errors import InputError
from dedup.models import hub
from dedup.models.info import checksum
from dedup.models.transformer import SentenceEncoder
from tests.support import fetched, refusal

pytestmark = pytest.mark.slow

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def embed(name):
    encoder = SentenceEncoder(name, torch.device("cpu"), None)
    encoder.quantize()  # in which granite starts soonest
    return encoder.encode(["Why is the sky blue?"])


@pytest.fixture
def own_cache(monkeypatch):
    """Gives a model's folder in a copy of the cache, which a test may damage."""

    def copy(name):
        cached = hub.fetch(fetched(name)).parents[1]
        shutil.copytree(cached, Path("cache", cached.name), symlinks=True)
        monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(Path("cache").resolve()))
        return hub.fetch(name)

    return copy


@pytest.mark.parametrize("name", ["granite", "minilm"])
@pytest.mark.parametrize("file", [hub.MODULES, hub.WEIGHTS])
def test_an_incomplete_download_is_refused_offline_and_heals_online(
    name, file, own_cache, monkeypatch
):
    folder = own_cache(name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    expected = embed(name)
    (folder / file).resolve().unlink()
    (folder / file).unlink()
    with pytest.raises(InputError, match="Check the name and the network"):
        embed(name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    np.testing.assert_array_equal(embed(name), expected)


def test_a_damaged_copy_of_granite_is_downloaded_again(own_cache):
    pooling = own_cache("granite") / hub.POOLING
    published = pooling.read_text()
    pooling.write_text(published.replace("true", "false"))
    embed("granite")
    assert pooling.read_text() == published


def test_another_revision_is_noticed_without_loading_it(own_cache):
    branch = own_cache("minilm").parents[1] / "refs/main"
    before = checksum("minilm")
    assert before == checksum("all-MiniLM-L6-v2")
    branch.write_text("0" * 40)
    assert checksum("minilm") != before


def test_a_cross_encoder_on_the_hub_is_refused_before_its_weights_are_downloaded(lite, monkeypatch):
    fetched("granite")  # which shows that the hub can be reached
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", "cache")
    for is_offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        assert "is a cross-encoder" in refusal("run", lite.url, "--reranker", CROSS_ENCODER)
    assert not list(Path("cache").rglob("*.safetensors"))


def _add_a_head(head):
    def add(folder):
        config = hub.read_json(folder / hub.CONFIG) | {"architectures": [head]}
        (folder / hub.CONFIG).write_text(json.dumps(config))

    return add


def _save_as_cross_encoder(folder):
    (folder / hub.MODULES).write_text("[]")
    (folder / hub.MODEL_TYPE).write_text('{"model_type": "CrossEncoder"}')


def _lose_the_modules(folder):
    (folder / hub.POOLING).parent.mkdir()
    (folder / hub.POOLING).write_text('{"pooling_mode_cls_token": true}')


def _lose_the_tokenizer(folder):
    for file in [*folder.glob("tokenizer*"), *folder.glob("vocab*")]:
        file.unlink()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (_add_a_head("BertForSequenceClassification"), "is a cross-encoder"),
        (_save_as_cross_encoder, "is a cross-encoder"),
        (_add_a_head("BertForMaskedLM"), "is a BertForMaskedLM"),
        (_lose_the_modules, "lacks modules.json"),
        (_lose_the_tokenizer, "tokenizer"),
    ],
)
def test_a_folder_that_holds_no_whole_embedder(lite, tiny_transformer, change, cause):
    lite.run("--reranker", tiny_transformer)
    pairs = lite.pairs()
    change(tiny_transformer)
    assert cause in refusal("run", lite.url)
    assert cause in refusal("run", lite.url, "--reranker", "none", "--model", tiny_transformer)
    assert lite.pairs() == pairs
