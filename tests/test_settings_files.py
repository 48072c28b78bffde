import json
from pathlib import Path

import pytest
from glyphs import write_glyphs

import homm

FILE = """
learner = "snail"
pulls = 5
episodes = 10
seed = 3

[set]
steps = 4
hidden = 6
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(run):
    return json.loads(Path(run, "settings.json").read_text())


def test_a_file_gives_options_and_settings_and_flags_win(command):
    Path("run.toml").write_text(FILE, encoding="utf-8-sig")
    assert (
        command("reproduce", "bandits", "--pulls", 6, "--config", "run.toml", "--set", "steps=2", "--out", "a")[0] == 0
    )
    model = homm.load("a")
    settings = model.learner.settings
    assert (model.spec.learner, model.spec.seed, settings.pulls, settings.steps, settings.hidden) == (
        "snail",
        3,
        6,
        2,
        6,
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pulls", "puls", "Unknown key 'puls'. Did you mean pulls?"),
        ("hidden", "hiden", "Unknown setting 'hiden'. Did you mean hidden?"),
        ("[set]", "", "go under [set]"),
        ("pulls = 5", "pulls = 5.5", "--pulls"),
        ("steps = 4", 'steps = "many"', "steps must be a whole number"),
        ("seed = 3", "seed 3", "line 5"),
    ],
)
def test_a_mistake_in_the_file_is_named(old, new, message, command):
    Path("run.toml").write_text(FILE.replace(old, new))
    code, printed = command("reproduce", "bandits", "--config", "run.toml", "--out", "a")
    assert code != 0 and message in printed and not Path("a").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        "reproduce bandits --learner snail --pulls 4 --episodes 5 --seed 2 --set steps=3",
        "images fit glyphs --rotations --learner matching --size 16 --set backbone_steps=2 --set steps=2",
        "table fit shops.csv --entity shop --condition day --condition season --input hour --target visitors"
        " --set steps=3",
    ],
)
def test_a_runs_saved_settings_rerun_it_from_anywhere(arguments, command, tmp_path, monkeypatch):
    write_glyphs(tmp_path / "glyphs", 4, 3)
    homm.sample_table(10).to_csv("shops.csv", index=False)
    assert command(*arguments.split(), "--out", "first")[0] == 0
    monkeypatch.chdir("glyphs")
    assert command("rerun", "../first", "--out", "../second")[0] == 0
    assert saved("../first") == saved("../second")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reproduce bandits --pulls 3 --pulls 4", "--pulls takes one value, and was given 2 times"),
        ("reproduce bandits --set steps=1 --set steps=2", "--set steps takes one value"),
        ("table fill run --out a.csv --out=b.csv", "--out takes one value"),
        ("images predict run new --examples a --examples b --out c.csv", "--examples takes one value"),
        ("rerun run --out a --out b", "--out takes one value"),
    ],
)
def test_an_option_that_takes_one_value_is_not_given_two(arguments, message, command):
    code, printed = command(*arguments.split())
    assert code == 1 and message in printed
