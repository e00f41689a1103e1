import re
import tomllib
from pathlib import Path

import pytest

from dedup.config import Config, TrainConfig, known_keys, load_config
from dedup.errors import InputError
from tests.support import ROOT, configure

EXAMPLE = (ROOT / "config.example.toml").read_text()


def dotted(table, prefix=""):
    for key, value in table.items():
        is_section = isinstance(value, dict) and prefix + key not in known_keys()
        yield from dotted(value, f"{prefix}{key}.") if is_section else [prefix + key]


def test_every_key_is_in_the_example_or_the_training_guide():
    settings = tomllib.loads(re.sub(r"(?m)^# (\w+ = )", r"\1", EXAMPLE))
    guide = (ROOT / "docs/training.md").read_text()
    in_guide = {f"train.{key}" for key in TrainConfig.model_fields if f"`{key}`" in guide}
    assert set(dotted(settings)) | in_guide == set(known_keys())
    assert Config(**settings).source.preset == "phpbb"


def test_the_example_sets_only_defaults():
    configure(EXAMPLE)
    assert load_config().model_dump() == Config().model_dump()


def test_flags_beat_variables_which_beat_the_file(monkeypatch):
    configure("[match]\nthreshold = 0.1")
    assert load_config().match.threshold == 0.1
    monkeypatch.setenv("DEDUP_THRESHOLD", "0.2")
    assert load_config().match.threshold == 0.2
    assert load_config(threshold=0.3).match.threshold == 0.3


@pytest.mark.parametrize(
    ("time", "seconds"),
    [("30s", 30), ("15m", 900), ("1h30m", 5400), ("1.5 Hours", 5400), ("2 min", 120), ("45", 45)],
)
def test_a_budget_is_read_as_people_write_it(time, seconds):
    assert load_config(budget=time).match.budget == seconds


def test_paths_start_at_the_files_folder():
    Path("etc/model").mkdir(parents=True)
    Path("etc/a.toml").write_text(
        "source.url = 'q.csv'\nstore.url = 'sqlite:///s.db'\nmatch.model = 'model'"
    )
    config = load_config("etc/a.toml")
    found = config.source.url, config.store_url, config.match.model
    assert found == ("etc/q.csv", "sqlite:///etc/s.db", "etc/model")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[source", "not valid TOML"),
        ("source = 'postgresql://me:hunter2@host/db'", "must be a section"),
        ("[source]\nuri = 'postgresql://me:hunter2@host/db'", "Did you mean source.url?"),
        ("[match]\nthreshold = 50", "match.threshold"),
        ("[match]\nbudget = 'a while'", "such as 30s"),
        ("[policy]\nignore_titles = ['(']", "regular expression"),
    ],
)
def test_faults_name_their_key_and_not_its_value(text, cause):
    configure(text)
    with pytest.raises(InputError, match=re.escape(cause)) as caught:
        load_config()
    assert "hunter2" not in str(caught.value)


def test_a_named_file_must_exist():
    with pytest.raises(InputError, match="Cannot read the config"):
        load_config("typo.toml")
