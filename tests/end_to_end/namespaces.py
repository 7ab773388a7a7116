"""Programs that see other mounts, or no network, without a change to this machine."""

import subprocess

import pytest
from harness import TIMEOUT


def isolated(script="true", offline=False):
    """The start of a command line. It runs `script` in a mount namespace, and then the rest."""
    kinds = ["--mount", "--net"] if offline else ["--mount"]
    start = ["unshare", *kinds, "sh", "-ec", f'{script}\nexec "$@"', "sh"]
    trial = subprocess.run([*start, "true"], capture_output=True, text=True, timeout=TIMEOUT)
    if trial.returncode != 0:
        pytest.skip(f"namespaces cannot be made here: {trial.stderr}")
    return start
