"""The soak's scenarios, at small sizes."""

import json
from pathlib import Path

import pytest

RUN = Path(__file__).parent.parent / "soak" / "run.py"


@pytest.mark.parametrize(
    ("scenario", "size"),
    [
        ("kills", 10),
        ("cycles", 10),
        ("calls", 4000),
        ("crowd", 20),
        ("gateway", 40),
        ("runs", 6),
        ("large", 40),
        ("blocked", 20_000),
    ],
)
def test_a_scenario_holds(sandbox, scenario, size):
    result = sandbox.python(str(RUN), scenario, f"--size={size}", "--seconds=100")
    assert result.returncode == 0, result.stderr
    assert size in json.loads(result.stdout).values()
