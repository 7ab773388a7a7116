"""Reduces over the wheel's UCX in a process that has loaded the system's, as an MPI does."""

import ctypes
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import samesum

ctypes.CDLL("libucp.so.0", ctypes.RTLD_GLOBAL)


def rank(number):
    communicator = samesum.Communicator(number, 2, store=store, transport="ucx")
    return communicator.all_reduce(np.ones(3, np.float32)).tolist()


with tempfile.TemporaryDirectory() as store:
    assert list(ThreadPoolExecutor(2).map(rank, (0, 1))) == [[2.0] * 3] * 2
