"""Tests that run the scripts in examples/."""

import re
import runpy
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

EXAMPLE_DIRECTORY = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Return a function that runs an example in a temporary directory and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run_script(name):
        monkeypatch.setattr(sys, "argv", [name])
        runpy.run_path(str(EXAMPLE_DIRECTORY / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    yield run_script
    plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["displays", "thesis_experiments", "margin_schedules", "best_model"]
)
def test_plotting_example_saves_figure(run_example, tmp_path, name):
    run_example(name)

    assert list(tmp_path.glob("*.png"))


def test_digits_example_beats_random_sampling(run_example):
    percentages = re.findall(r"([\d.]+)%", run_example("digits"))

    active_accuracy, random_accuracy, _ = map(float, percentages[:3])
    assert active_accuracy > random_accuracy


def test_label_texts_example_certifies_pool(run_example):
    output = run_example("label_texts")

    assert "at most 2% wrong: True" in output
    assert "-> delivery" in output
    labeled = pd.read_json("tickets.labeled.jsonl", lines=True)
    assert len(labeled) == 2000
    assert 4 * sum(labeled.source == "oracle") < len(labeled)
    assert set(labeled[labeled.text.str.contains("refund")].label) == {"billing"}


def test_llm_labeler_example_retries_and_resumes(run_example, sleep_durations):
    assert "-> billing" in run_example("llm_labeler")

    # The mock server sends Retry-After: 1 twice.
    assert sleep_durations.count(1) == 2
    with closing(sqlite3.connect("tickets.db")) as connection:
        label_counts = Counter(label for (label,) in connection.execute("SELECT label FROM labels"))
        replies = connection.execute("SELECT reply FROM replies WHERE reply LIKE '%Sure!%'")
        assert len(replies.fetchall()) == 2
    assert label_counts.total() == 60
    assert len(label_counts) == 4
    # A refusal and a filtered reply are stored as abstentions.
    assert label_counts["null"] == 2

    assert run_example("llm_labeler").startswith("0 calls")
