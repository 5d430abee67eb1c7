"""Starts the agents, the gateway and the drivers, and reads what the clients return."""

import pytest

pytest.register_assert_rewrite("harness.dialects", "harness.expect", "harness.model")
