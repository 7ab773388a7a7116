"""portable_models.py on the kernels of an emulated GPU, which can reach host memory.

PyTorch has no CUDA here, so its tensors stay on the processor. After each call, only the caller's
stream is waited for. The emulation does no work that this does not wait for.
"""

import ctypes
import json
import sys

from portable_models import trained

from samesum import _native
from samesum.torch._portable import kernels

driver = ctypes.CDLL("libcuda.so.1")
gpu = _native.Executor.of_gpu(0)
context, stream = ctypes.c_void_p(), ctypes.c_void_p()
assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert driver.cuCtxPushCurrent_v2(context) == 0
assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
NOT_READY = 600


class AsProcessor:
    calls = 0

    def on(self, threads, no_stream):
        return self

    def __getattr__(self, name):
        def call(*arguments):
            AsProcessor.calls += 1
            getattr(gpu.on(1, stream.value), name)(*arguments)
            statuses = (driver.cuStreamQuery(stream) for _ in range(100_000))
            assert next(status for status in statuses if status != NOT_READY) == 0

        return call


kernels.processor = AsProcessor
print(json.dumps({name: trained(name) for name in sys.argv[1:]}))
assert AsProcessor.calls > 100
