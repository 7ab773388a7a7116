"""Runs for the metrics and the dashboard to show, on a real coordinator."""

import urllib.error
import urllib.request

import numpy as np
from harness import BUILD, TIMEOUT, mixed, report, write_job

# A name that would do harm wherever it were not treated as text.
MARKUP = '<img src=x onerror="document.title=1">\\'


def fetch(url, **headers):
    """The body, or nothing while no server answers."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers), timeout=TIMEOUT) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        return None if error.code == 503 else f"{error.code}"
    except OSError:
        return None


def start_workers(start, coordinator, wrong_at):
    """Three workers. Returns the process that flips a bit of its weights once."""
    start("worker", *coordinator.flag, "--threads", 2)
    return start(coordinator.listen, wrong_at, program=[BUILD / "tests" / "faulty_worker"])


def train(coordinator, name, *flags, steps=30, status=0, nan_row=None, **changes):
    folder = coordinator.state.parent / name
    folder.mkdir()
    job = write_job(folder, **changes).rename(folder / f"{name}.json")
    if nan_row is not None:
        x = mixed(1, 90, 5)
        x[nan_row] = 3e38
        np.save(folder / "x.npy", x)
    flags = ["--steps", steps, "--workers", 3, *coordinator.flag, *flags]
    return report("train", job, *flags, status=status)


def train_into_a_nan(coordinator, name):
    layers = [{"name": MARKUP, "dense": {"units": 70}}, {"dense": {"units": 3}}]
    return train(coordinator, name, status=1, nan_row=70, layers=layers)
