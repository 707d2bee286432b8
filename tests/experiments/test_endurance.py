"""What an overnight run meets: being killed at any moment, and very many steps."""

import gc
import multiprocessing
import random
import sys
import time

import psutil
import pytest

import glassgrad as gg
from glassgrad.experiments.cli import main
from glassgrad.experiments.learner import Learner

pytestmark = pytest.mark.slow


def memory():
    """Python's objects, and the process's megabytes."""
    gc.collect()
    return sys.getallocatedblocks(), psutil.Process().memory_info().rss / 1e6


def assert_flat(before, after, objects):
    assert after[0] - before[0] < objects and after[1] - before[1] < 3, (before, after)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_hundred_kills_lose_nothing(train, glassgrad, tiny_lm, monkeypatch):
    recipe = [*tiny_lm, "optim=adam", "train.eval_every=4", "train.log_every=1"]
    train(*recipe, "train.steps=4", "train.save_minutes=1e-9")  # so most of its time goes to saving
    forks, moments, save = (multiprocessing.get_context("fork"), random.Random(0), gg.Model.save)
    saving = forks.Value("b", lock=False)

    def noted_save(*arguments):
        saving.value = True
        save(*arguments)
        saving.value = False

    during_saves = step = 0
    with monkeypatch.context() as patched:
        patched.setattr(gg.Model, "save", noted_save)
        for _ in range(100):
            saving.value = False
            child = forks.Process(target=main, args=[["resume", "run", "--steps=100000"]])
            child.start()
            while not saving.value and child.is_alive():
                time.sleep(0.001)
            time.sleep(moments.uniform(0, 0.03))
            child.kill()
            child.join()
            assert child.exitcode == -9
            during_saves += saving.value
            gg.load("run/last"), gg.load("run/best")
            step, before = (gg.checkpoint.read_state("run/last")["history/step"].item(), step)
            assert step >= before
    assert during_saves >= 10

    glassgrad("resume", "run", f"--steps={step + 3}")
    train(*recipe, f"train.steps={step + 3}", run_dir="whole")
    for name in ("last", "best"):
        ours, theirs = (gg.load(f"{run}/{name}").state_dict() for run in ("run", "whole"))
        assert all((ours[key] == theirs[key]).all() for key in theirs)


def test_memory_is_flat_over_ten_thousand_steps(train, tiny_lm, monkeypatch):
    learn, steps, marks = Learner.step, iter(range(10**6)), []

    def measured(self, *arguments):
        if next(steps) in (2_000, 12_000):
            marks.append(memory())
        return learn(self, *arguments)

    monkeypatch.setattr(Learner, "step", measured)
    train(*tiny_lm, "optim=adam", "train.steps=12001", "train.eval_every=500")
    assert_flat(*marks, objects=9_000)  # the times of the last 10,000 steps are kept, for their median


def test_memory_is_flat_over_ten_thousand_generations(train, tiny_lm):
    train(*tiny_lm, "train.steps=1")
    model, marks = gg.load("run"), []
    for calls in (500, 10_000):
        for call in range(calls):
            model.generate(f"{call % 1000} times" * (1 + call % 2), tokens=2, seed=call)
        marks.append(memory())
    assert_flat(*marks, objects=1_000)
