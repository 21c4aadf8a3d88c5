"""Checks pyopencl against NumPy. The wheel brings an OpenCL loader of its own."""

import sys

import numpy as np
import pyopencl as cl
import pyopencl.array as arrays
from pyopencl.scan import InclusiveScanKernel

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context)
host = np.random.default_rng(1).integers(0, 100, 100_000, dtype=np.int32)
scan = InclusiveScanKernel(context, np.int32, "a + b", neutral="0")

for number in range(20):
    device = arrays.to_device(queue, host) * 3 + number
    assert arrays.sum(device).get() == (host * 3 + number).sum()
    assert (scan(device).get() == (host * 3 + number).cumsum()).all()

quota = int(sys.argv[1])
assert context.devices[0].global_mem_size == quota
kept = cl.Buffer(context, cl.mem_flags.READ_WRITE, quota * 3 // 4)
try:
    cl.Buffer(context, cl.mem_flags.READ_WRITE, quota // 2)
except cl.MemoryError:
    print("correct")
