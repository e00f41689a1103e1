"""How the published models read a text, and where their word vectors come from."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
from gensim.models import KeyedVectors

from dedup.config import TrainConfig
from dedup.errors import InputError
from dedup.models.bundle import load_model
from dedup.models.published.network import Vectorizer, Vocabulary
from dedup.models.published.tokenization import correct_spelling, split_words
from dedup.training.checkpoints import Checkpoints
from dedup.training.published.settings import choose_settings
from dedup.training.published.vocabulary import correct_all, embed, split_all
from dedup.training.published.word_vectors import KINDS, read_vectors
from tests.support import configure, facts, write_csv
from tests.toy_pairs import ACTS, THINGS, labelled_pairs

GLOVE = "Paris 1 2 3\n.\u00a0.\u00a0. 0 0 1\nparis 9 9 9\ncafé -0.5 1e-2 0\n"


def test_words_are_lower_case_letters_and_digits():
    assert split_words("I CANNOT open_it: why?? Café, 3.5") == [
        *("i", "can", "not", "open", "it", "why", "café", "3", "5")
    ]


def test_slips_are_corrected_or_split_and_the_rest_stays():
    words = ["recieve", "bankaccount", "kharagpur", "kubectl", "teh", "ubuntu22", "pythom"]
    assert correct_spelling(words, known={"pythom"}) == ["receive", "bank", "account", *words[2:]]


def test_a_word_that_many_texts_use_is_not_a_slip():
    mended = correct_all(split_all([*(f"django {n}" for n in range(5)), "a recieve"]), ())
    assert mended["django 0"] == ["django", "0"]
    assert mended["a recieve"] == ["a", "receive"]


@pytest.mark.parametrize("spare_rows", [0, 100])
def test_the_reader_keeps_each_label_beside_its_word(spare_rows):
    vocabulary = Vocabulary(
        words=["cat", "7", "the"],
        spare_rows=spare_rows,
        stop_words=["the"],
        labels={"shapes": ["digits", "letters"]},
        spelling=False,
        max_words=3,
    )
    first, second = Vectorizer(vocabulary).transform(["The x86 cat, the 7 cat", "x86"]).tolist()
    if spare_rows:
        assert first == [second[0], [1, 3], [2, 2]]
        assert 3 < second[0][0] < vocabulary.rows
    else:
        assert (first, second) == ([[1, 3], [2, 2], [1, 3]], [[0, 0]] * 3)


def test_the_cnns_three_inputs():
    write_csv("pairs.csv", list(labelled_pairs(60, seed=0)))
    configure("[train]\nepochs = 1\nvector_size = 8\nfilters = 4\nspelling = false")
    files = "--pairs", "pairs.csv", "--dev", "pairs.csv", "--out", "model"
    facts("train", "--recipe", "multi-input-cnn", *files)
    model, seen = load_model("model"), {}
    for name in ("all_words", "keywords", "own_words"):
        getattr(model.network, name).register_forward_pre_hook(
            lambda _, inputs, name=name: seen.update({name: inputs[1]})
        )
    texts = ["how do i sell a redcat a", "how do i find a redcat"]
    token_ids = torch.from_numpy(model.vectorizer.transform(texts)).long()
    model.network.compare(*model.network(token_ids[:1], token_ids[1:]))

    def words(name):
        known, tokens = model.vectorizer.vocabulary.words, seen[name]
        return [
            " ".join(known[n - 1] for n in t) for t in tokens.ids.split(tokens.lengths.tolist())
        ]

    assert words("all_words") == texts
    assert words("own_words") == ["sell", "find"]
    assert set(words("keywords")[0].split()) == {"redcat", "sell", "a"}
    tables = model.network.embedding.weight, model.network.fixed_embedding.weight
    assert not torch.equal(*tables)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_vectors_learns_which_words_go_together(kind):
    rng, topics = np.random.default_rng(0), [[f"{c}{n}x" for n in range(60)] for c in "ab"]
    texts = [" ".join(rng.choice(topics[number % 2], 8)) for number in range(400)]
    config = TrainConfig(vectors=kind, vector_size=16, vector_epochs=30, spelling=False)
    settings = choose_settings("multi-input-cnn", config, as_published=False)
    _, words, vectors, idf = embed(split_all(texts), settings, Checkpoints(Path("work")))
    table = torch.nn.functional.normalize(vectors[1 : len(words) + 1])
    nearest = (table @ table.T).fill_diagonal_(-1).argmax(1)
    assert all(word[0] == words[other][0] for word, other in zip(words, nearest, strict=True))
    assert idf[1] < idf[len(words)] < idf[-1]


@pytest.mark.parametrize("form", ["glove", "glove.gz", "word2vec", "word2vec.bin", "crlf"])
def test_vector_files(form):
    path = Path(f"vectors.{form}")
    if form.startswith("word2vec"):
        vectors = KeyedVectors(3)
        vectors.add_vectors(["Paris", "paris", "café"], [[1, 2, 3], [9, 9, 9], [-0.5, 0.01, 0]])
        vectors.save_word2vec_format(path, binary=form.endswith("bin"))
    else:
        data = (GLOVE.replace("\n", " \r\n") if form == "crlf" else GLOVE).encode()
        path.write_bytes(gzip.compress(data) if form.endswith("gz") else data)
    words, table = read_vectors(path, {"paris"})
    assert words == ["paris", "café"]
    torch.testing.assert_close(table, torch.tensor([[1, 2, 3], [-0.5, 0.01, 0]]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "There is no file"),
        (b"", "none of the pairs' words"),
        (b"rome 1 2 3\n", "none of the pairs' words"),
        (b"paris 1 2 3\nrome 1 2\n", "line 2"),
        (b"paris 1 2 3\nrome 1 2 3 4\n", "line 2"),
        (b"text1,text2,label\n", "line 1"),
        (b"paris 1 nan 3\n", "not finite"),
        (b"5 3\nparis 1 2 3\n", "ends 4 words early"),
        (b"5 3\nparis \x00\x00\x80\x3f", "cut short"),
    ],
)
def test_bad_vector_files(content, cause):
    path = Path("vectors")
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_vectors(path, {"paris"})


def test_training_on_a_file_of_vectors():
    words, rng = [*ACTS, *THINGS, "unmet"], np.random.default_rng(0)
    lines = (" ".join([word, *map(str, rng.normal(size=12))]) for word in words)
    Path("glove.txt").write_text("\n".join(lines))
    for seed, name in enumerate(["pairs.csv", "dev.csv"]):
        write_csv(name, list(labelled_pairs(600, seed)))
    configure("[train]\nepochs = 3\nunits = 8\nlearning_rate = 0.01")
    files = "--pairs", "pairs.csv", "--dev", "dev.csv", "--vectors", "glove.txt", "--out", "model"
    assert facts("train", "--recipe", "lstm", *files)["dev_accuracy"] > 0.9
    assert load_model("model").vectorizer.vocabulary.words == words
