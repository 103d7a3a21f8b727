"""The speed benchmarks take too long for a test, so this checks their runner and their reach."""

import importlib
import re
from pathlib import Path

from benchmarks import deploy, run
from benchmarks.timing import Case, real_data
from buswarden.methods.registry import METHODS

SOURCES = "".join(
    Path(importlib.import_module(f"benchmarks.{topic}").__file__).read_text()
    for topic in run.topics()
)


def test_every_verb_and_method_is_timed(cli):
    verbs = re.findall(r"^  (\w+)  ", cli("--help").out, re.MULTILINE)
    assert "detect" in verbs
    named = {*verbs, *METHODS} - {"profile"}  # the default needs no name
    assert {name for name in named if f'"{name}"' not in SOURCES} == set()


def test_a_topic_that_fails_or_lacks_data_does_not_stop_the_rest(monkeypatch, capsys):
    def cases(folder, scale):
        yield Case(f"sum at {scale}", 1, "sums", lambda: sum(range(10_000)))
        yield real_data() if scale else 1 / 0

    monkeypatch.setattr(deploy, "cases", cases)
    monkeypatch.delenv("BUSWARDEN_DATA", raising=False)
    assert run.main(["deploy"]) == "Failed: deploy at scale 0."
    assert re.search(r"sum at 10.*\nThe rest is skipped", capsys.readouterr().out)
