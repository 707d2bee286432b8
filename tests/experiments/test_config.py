"""Every config composes, text arrives unchanged, and mistakes are refused in one line."""

import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from hydra import compose, initialize_config_module
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import example, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import glassgrad as gg
from glassgrad.experiments.cli import HELP
from glassgrad.experiments.overrides import for_hydra, quote
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.settings import Settings, checked
from glassgrad.experiments.tasks import task_for


def options(group):
    return sorted(path.name.removesuffix(".yaml") for path in (files("glassgrad.conf") / group).iterdir())


def composed(*arguments):
    with initialize_config_module("glassgrad.conf", version_base="1.3"):
        return checked(
            Settings, OmegaConf.to_container(compose("config", for_hydra(arguments)), resolve=True)
        )


@pytest.mark.parametrize(
    "choice",
    [f"{group}={name}" for group in ("model", "experiment", "backend", "optim") for name in options(group)],
)
def test_every_config_composes(choice):
    config = composed(choice)
    task_for(gg.registry.models[config.model["name"]])(config.data)
    assert config.backend["name"] in gg.registry.backends


def test_help_names_every_recipe():
    assert set(options("experiment")) <= set(HELP.replace(",", " ").split())


def test_help_imports_nothing_heavy():
    code = "import sys; from glassgrad.experiments.cli import main; main(['--help']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"hydra", "mlflow", "numba", "matplotlib", "pydantic"} & set(modules.split())


@pytest.mark.parametrize(
    ("arguments", "length"),
    [
        (["experiment=translation"], (None, 30, None)),
        (["experiment=translation", "train.steps=500"], (500, None, None)),
        (["experiment=shakespeare_char", "train.minutes=10"], (None, None, 10)),
        (["experiment=multi30k", "train.epochs=2", "train.steps=9"], (9, 2, None)),
    ],
)
def test_a_given_length_replaces_the_recipes(arguments, length):
    train = composed(*arguments).train
    assert (train.steps, train.epochs, train.minutes) == length


def test_models_can_be_swept_with_a_key_that_the_default_lacks(glassgrad, tiny_lm):
    keys = [key for key in tiny_lm if key != "model=lm"]
    glassgrad("-m", "model=lm,lm", *keys, "train.steps=1", "tracking=none", "run_dir=sweep")
    assert RunFolder("sweep/1").read_config()["model"]["blocks"] == 1


@pytest.mark.parametrize("sweep", ["-m", "sweep=grid"])
def test_the_config_of_a_sweep_is_shown_with_the_first_of_each_value(sweep, glassgrad):
    keys = "model=lm,mlp", "seed=range(3,9)", "data.path=a b,c", "optim.lr=interval(0,1)", "train.epochs=7"
    shown = glassgrad(sweep, *keys, "--cfg", "job")
    assert shown.out == glassgrad("model=lm", "seed=3", "data.path=a b", keys[-1], "--cfg", "job").out
    assert shown.err.count("is swept") == 4 and not list(Path().iterdir())


def test_a_mistake_that_only_the_model_shows_leaves_no_folder(glassgrad):
    assert "to watch" in glassgrad("model=mlp", "watch=[nothing]", check=False).error
    assert not list(Path().iterdir())


def test_a_sweep_with_an_unknown_flag_leaves_no_folder(glassgrad):
    assert "--fast" in glassgrad("-m", "--fast", "tracking=none", check=False).err
    assert not list(Path().iterdir())


def test_a_mistaken_sweep_leaves_the_users_empty_folder(glassgrad):
    Path("mine").mkdir()
    assert "no key" in glassgrad("-m", "train.stepz=1,2", "run_dir=mine", check=False).error
    assert list(Path().rglob("*")) == [Path("mine")]


def test_a_recipe_cannot_start_a_sweep_by_itself(glassgrad):
    Path("experiment").mkdir()
    Path("experiment/many.yaml").write_text("# @package _global_\nhydra: {mode: MULTIRUN}")
    assert "add -m" in glassgrad("experiment=many", "--config-dir", ".", check=False).error


def test_a_given_batch_size_replaces_batches_by_tokens():
    train = composed("experiment=multi30k", "train.batch_size=8").train
    assert (train.batch_size, train.batch_tokens) == (8, None)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("\\${}'\", =a1.[]é\n?"))
@example("null")
@example("1.10")
@example("???")
def test_quoting_gives_back_any_text(text):
    value = OverridesParser.create().parse_override(f"key={quote(text)}").value()
    assert OmegaConf.to_container(OmegaConf.create({"key": value}), resolve=True) == {"key": text}


@pytest.mark.parametrize("text", ["Où est le café", "I'm cold, (1) a=b cost ${lr} ", "1.10"])
def test_paths_and_prompts_survive_the_saved_config(text, train, tiny_lm):
    Path("text.txt").rename(text)
    train(*tiny_lm, f"data.path={text}", f"sample.prompt={text}", "train.steps=1", run_dir=f"run {text}")
    folder = RunFolder(f"run {text}")
    config = yaml.safe_load(folder.config.read_bytes())
    assert config["data"]["path"] == config["sample"]["prompt"] == folder.samples.rows()[0]["input"] == text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train.stepz=3", "no key 'train.stepz'"),
        ("+train.stepz=3", "no key 'train.stepz'"),
        ("+model.widht=3", "no key 'model.widht'"),
        ("+backend.colour=3", "no key 'backend.colour'"),
        ("model=transfomer", "did you mean transformer?"),
        ("experiment=mnst", "did you mean mnist?"),
        ("~backend.name", "choose one with backend=NAME"),
        ("backend.name=3", "choose one with backend=NAME"),
        ("backend=tpu", "no backend 'tpu'"),
        ("transalte", "did you mean translate?"),
        ("data.path=nowhere.tsv", "nowhere.tsv does not exist"),
        ("model.heads=5", "heads"),
        ("model.activation=add", "cannot be an activation"),
        ("model.activation=dropout", "cannot be an activation"),
        ("backend.threads=two", "whole number"),
        ("model.width=wide", "model.width='wide'"),
        ("optim.lr=-1", "optim.lr=-1"),
        ("optim.lr=nan", "optim.lr=nan"),
        ("train.steps=0", "train.steps=0"),
        ("train.epochs=null", "give the run a length"),
        ("tracking=wandb", "'mlflow' or 'none'"),
        ("seed=0,1", "-m"),
        ("seed=(", "cannot read 'seed=('"),
        ("model=mlp data=text", "no key 'data."),
        ("model=mlp model.hidden=64", "model.hidden=[64]"),
        ("model=mlp data.validation=0", "raise data.validation"),
        ("model.max_length=8", "model.max_length is 8"),
        ("model=lm data.limit=20", "lower model.context"),
        ("--resolve", "--cfg"),
        ("seed=${nowhere}", "nowhere"),
        ("-m train.stepz=1,2", "no key 'train.stepz'"),
        ("-m train.stepz=1,2 run_dir=here", "no key 'train.stepz'"),
        ("-m seed=(", "cannot read 'seed=('"),
        ("-m optim.lr=interval(0,1)", "sweep=optuna"),
        ("-m run_dir=", "needs a value"),
        ("sweep=gird", "did you mean grid?"),
        ("hydra.mode=MULTIRUN train.stepz=1,2", "no key 'train.stepz'"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(arguments, words, glassgrad):
    refused = glassgrad(*arguments.split(), check=False)
    assert words in refused.error and refused.err == refused.error + "\n"
    assert not list(Path().iterdir())
