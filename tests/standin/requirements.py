"""What happens to a test that cannot run here."""

import os

import pytest

from tests.standin import build, hooks


def require_standin():
    if hooks.active():
        pytest.skip("already running over the stand-in")
    if reason := build.why_unavailable():
        # Elsewhere than Linux there is no stand-in to miss.
        if os.environ.get("CI") == "true" and build.SUPPORTED:
            pytest.fail(reason)
        pytest.skip(reason)
