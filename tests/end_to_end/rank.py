"""One rank of a test, on libsamesum's C interface. `rank.py NAME ARGUMENT...` prints a result."""

import ctypes
import json
import os
import signal
import sys

import numpy as np
from harness import BUILD

library = ctypes.CDLL(BUILD / "lib" / "libsamesum.so")
library.samesumGetLastError.restype = ctypes.c_char_p
comm = ctypes.c_void_p()
RANK = int(os.environ["SAMESUM_RANK"])
TYPES = {"float32": 0, "uint8": 5}
SUM = 0


def all_reduce(array):
    data, count = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.size)
    return library.samesumAllReduce(data, data, count, TYPES[array.dtype.name], SUM, comm)


def error_of(array):
    return [all_reduce(array), library.samesumGetLastError().decode()]


def lose_rank_2(how):
    values = np.ones(1 << 20, np.float32)
    assert all_reduce(values) == 0
    if RANK == 2 and how == "exit":
        os._exit(0)
    if RANK == 2:
        os.kill(os.getpid(), getattr(signal, how))
    return [error_of(values), error_of(values)]


def split_until_a_rank_dies():
    part = ctypes.c_void_p()
    print("running", file=sys.stderr, flush=True)
    while (code := library.samesumCommSplit(comm, RANK % 2, 0, ctypes.byref(part))) == 0:
        library.samesumCommDestroy(part)
    return [code, library.samesumGetLastError().decode()]


def ones(count):
    values = np.ones(int(count), np.float32)
    assert all_reduce(values) == 0
    return np.unique(values).tolist()


def forever():
    values = np.ones(1 << 20, np.float32)
    assert all_reduce(values) == 0
    print("running", flush=True)
    while all_reduce(values) == 0:
        pass


def huge():
    values = np.zeros(2**31 + 5, np.uint8)
    values[-1] = 3 + RANK
    assert all_reduce(values) == 0
    return [int(values[-1]), int(np.count_nonzero(values))]


if __name__ == "__main__":
    assert library.samesumCommInit(ctypes.byref(comm), None) == 0, library.samesumGetLastError()
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
    library.samesumCommDestroy(comm)
