"""Checkpoints round-trip, survive an interrupted save, and say what is wrong with them."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import glassgrad as gg
from glassgrad import checkpoint, nn


class Tiny(gg.Model):
    name = "tiny_for_checkpoints"

    @dataclasses.dataclass(frozen=True)
    class Config:
        width: int = 3

    def __init__(self, config):
        super().__init__(config)
        self.layers = nn.Sequential(nn.Linear(2, config.width), nn.Dropout(0.5), nn.Linear(config.width, 1))
        self.note = "où"

    def forward(self, x):
        return self.layers(x)

    def save_assets(self, folder):
        (folder / "note.txt").write_text(self.note, encoding="utf-8")

    def load_assets(self, folder):
        self.note = (folder / "note.txt").read_text(encoding="utf-8")


@pytest.fixture
def model():
    return Tiny(Tiny.Config(width=5))


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "best", state={"step": np.array(7)})
    return tmp_path / "best"


def assert_holds(folder, model):
    np.testing.assert_equal(gg.load(folder).state_dict(), model.state_dict())


def test_a_moved_checkpoint_loads_on_any_backend(model, saved, backend):
    moved = saved.rename(saved.with_name("café (1)"))
    loaded = gg.load(str(moved), backend=backend.name)
    assert (loaded.config, loaded.note, loaded.training) == (model.config, "où", False)
    assert loaded.backend.name == backend.name and checkpoint.read_state(moved) == {"step": 7}
    assert_holds(moved, model)


def test_a_run_folder_means_its_best(model, saved):
    Tiny(model.config).save(saved.with_name("last"))
    assert_holds(saved.parent, model)


def test_strided_and_scalar_arrays_are_not_scrambled(tmp_path):
    table = np.arange(12.0).reshape(3, 4)
    arrays = {"a/b": table.T, "every other": table[:, ::2], "scalar": np.array(2), "empty": np.ones((0, 2))}
    checkpoint.write_arrays(tmp_path / "file", arrays)
    for name, found in checkpoint.read_arrays(tmp_path / "file").items():
        assert_array_equal(found, arrays.pop(name), strict=True)
    assert not arrays


def test_weights_are_as_readable_as_the_other_files(saved):
    assert (saved / checkpoint.WEIGHTS).stat().st_mode == (saved / checkpoint.CONFIG).stat().st_mode


def test_seven_steps_and_thirteen_equal_twenty_bit_for_bit(backend, tmp_path):
    def train(model, steps, state=None):
        optimizer = gg.optim.AdamW(model.train().parameters(), lr=0.1)
        if state:
            gg.set_rng_state({name: state.pop(name) for name in gg.get_rng_state()})
            optimizer.load_state_dict(state)
        step = gg.compile(
            lambda: (optimizer.zero_grad(), model(gg.rand(4, 2)).sum().backward(), optimizer.step())
        )
        for _ in range(steps):
            step()
        model.save(tmp_path / str(steps), optimizer.state_dict() | gg.get_rng_state())
        return model

    for steps in (7, 20):
        gg.manual_seed(0)
        whole = train(Tiny(Tiny.Config()), steps)
    train(gg.load(tmp_path / "7"), 13, checkpoint.read_state(tmp_path / "7"))
    assert_holds(tmp_path / "13", whole)


def test_saving_again_keeps_the_users_files_and_drops_stale_state(model, saved):
    (saved / "mine.txt").write_text("keep")
    model.save(saved)
    assert {path.name for path in saved.iterdir()} == {
        "config.json",
        "model.safetensors",
        "note.txt",
        "mine.txt",
    }
    assert list(saved.parent.iterdir()) == [saved]


def test_mapped_weights_can_be_trained_and_saved_over_their_own_file(model, saved):
    trained, untouched, before = gg.load(saved), gg.load(saved), (saved / "model.safetensors").read_bytes()
    assert any(isinstance(x.storage().base, np.memmap) for x in trained.parameters())
    for parameter in trained.parameters():
        parameter.assign(parameter + 1)
    assert (saved / "model.safetensors").read_bytes() == before
    trained.save(saved)
    for name, values in model.state_dict().items():
        assert_array_equal(untouched.state_dict()[name], values)
        assert_array_equal(gg.load(saved, mapped=False).state_dict()[name], trained.state_dict()[name])


def test_an_empty_folder_is_filled(model, tmp_path):
    (tmp_path / "empty").mkdir()
    model.save(tmp_path / "empty")
    assert gg.load(tmp_path / "empty").config == model.config


def test_a_folder_that_is_not_a_checkpoint_is_never_replaced(model, tmp_path):
    (tmp_path / "thesis.txt").write_text("keep")
    for target in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(gg.UserError, match="is not a checkpoint"):
            model.save(target)
    assert (tmp_path / "thesis.txt").read_text() == "keep"


@pytest.mark.parametrize("renames", [0, 1])
def test_a_save_that_is_cut_off_leaves_a_whole_checkpoint(model, saved, monkeypatch, renames):
    (saved / "mine.txt").write_text("keep")
    newer, rename, allowed = Tiny(model.config), Path.rename, [True] * renames

    def cut_off(*paths):
        if not allowed:
            raise KeyboardInterrupt
        return allowed.pop() and rename(*paths)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", cut_off)
        newer.save(saved)
    assert_holds(saved, model)
    assert_holds(saved.parent, model)
    assert checkpoint.read_state(saved) == {"step": 7}
    newer.save(saved)
    assert_holds(saved, newer)
    assert (saved / "mine.txt").exists()


def edit(**changes):
    return lambda content: json.dumps(json.loads(content) | changes).encode()


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.safetensors", lambda content: content[:-9], "cut off"),
        ("model.safetensors", lambda content: b"", "cut off"),
        ("model.safetensors", lambda content: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (
            "model.safetensors",
            lambda content: content.replace(b"0.bias", b"9.bias"),
            "missing.*layers.0.bias",
        ),
        ("config.json", lambda content: content[:20], "not JSON"),
        ("config.json", edit(format_version=2), "format version 2"),
        ("config.json", edit(model="os:system"), "no model is named 'os:system'"),
        ("config.json", edit(config={"depth": 1}), "does not describe"),
        ("config.json", edit(config={"width": 4}), r"layers\..* has shape"),
    ],
)
def test_damage_is_named_in_one_line(saved, file, damage, message):
    (saved / file).write_bytes(damage((saved / file).read_bytes()))
    with pytest.raises(gg.UserError, match=message) as caught:
        gg.load(saved)
    assert "\n" not in str(caught.value)


def test_a_subclass_is_not_saved_under_its_parents_name(model, tmp_path):
    class Changed(type(model)):
        pass

    with pytest.raises(gg.UserError, match="`name` of its own"):
        Changed(model.config).save(tmp_path / "changed")


def test_a_model_with_no_name_says_so(tmp_path):
    with pytest.raises(gg.UserError, match="needs a class attribute `name`"):
        gg.Model(Tiny.Config()).save(tmp_path)
