import signal

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from hostcore.masking import _held
from support.policies import policy, system_folder  # noqa: F401

# A run that starts with & or nohup ignores these signals, and so would the programs that tests
# send them to.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)

# Hypothesis also draws on the constants of whichever modules a worker has imported so far, so a
# seeded test would otherwise try other examples in each run.
providers._get_local_constants = lambda: providers._local_constants

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _forget_fetched_secrets():
    """Masking is process-wide, so one test's secret `second` would be masked in later tests."""
    yield
    _held._remembered.extend([_held._Index(), _held._Index()])
