import gc
import os
import uuid
from pathlib import Path

import pytest
import sqlalchemy as sa
import torch
from hypothesis import settings

from dedup.cli import advice
from tests.support import Forum, engine_for, unavailable
from tests.toy_forum import PLACES
from tests.toy_pairs import ACTS, FORMS, THINGS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """As the command does, spare the garbage collector from walking torch's objects."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("DEDUP_")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _init_without_a_transformer(monkeypatch):
    """Or else each test of `dedup init` would download one, and its runs would use it."""
    monkeypatch.setattr(advice, "EXTRA_MODULES", ["not_installed"])


@pytest.fixture
def new_database(tmp_path):
    """Makes empty databases of a given kind, and drops them afterwards."""
    made = []

    def create(kind, options=""):
        name = f"test_{uuid.uuid4().hex[:12]}"
        if kind == "sqlite":
            return f"sqlite:///{tmp_path / name}.db"
        variable = f"TEST_{kind.upper()}_URL"
        server = os.environ.get(variable) or unavailable(f"{variable} names no server")
        with engine_for(server).connect() as db:
            db.exec_driver_sql(f"CREATE DATABASE {name} {options}")
        made.append((server, f"{name} WITH (FORCE)" if kind == "postgresql" else name))
        return sa.make_url(server).set(database=name).render_as_string(hide_password=False)

    yield create
    for server, name in made:
        with engine_for(server).connect() as db:
            db.exec_driver_sql(f"DROP DATABASE {name}")


@pytest.fixture(params=["sqlite", "postgresql", "mysql"])
def kind(request):
    return request.param


@pytest.fixture
def forum(new_database, kind):
    """The example forum, on each kind of database."""
    return Forum(new_database(kind))


@pytest.fixture
def lite(new_database):
    """The example forum on SQLite, for what does not depend on the database."""
    return Forum(new_database("sqlite"))


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    return folder if folder.is_dir() else unavailable("the evaluation data is not beside the code")


@pytest.fixture
def tiny_transformer(tmp_path):
    """A tiny, random sentence encoder in a folder."""
    transformers = pytest.importorskip("transformers")
    words = " ".join(["[PAD] [UNK] [CLS] [SEP] [MASK]", *THINGS, *ACTS, *FORMS, *PLACES]).split()
    vocabulary = {word: number for number, word in enumerate(dict.fromkeys(words))}
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(vocabulary), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "tiny")
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"
