"""The memory planner, on command lists that no op makes yet."""

from pathlib import Path

from tests.rules.sanitized import build, compiler_present, run  # noqa: F401


def test_temporaries_share_bytes_only_when_not_alive_together():
    run(build("memory_plan", "address", [Path(__file__).with_name("memory_plan.c")]))
