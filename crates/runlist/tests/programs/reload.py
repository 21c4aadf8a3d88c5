"""Opens and closes the pyopencl wheel's loader, then uses it. Fills a buffer for each line."""

import _ctypes
import ctypes
import importlib.util
import sys
from pathlib import Path

site = Path(importlib.util.find_spec("pyopencl").origin).parent.parent
loader = ctypes.CDLL(next(site.glob("pyopencl*/**/libOpenCL*")))
assert loader.clGetPlatformIDs(0, None, ctypes.byref(ctypes.c_uint())) == 0
_ctypes.dlclose(loader._handle)

import pyopencl as cl  # noqa: E402

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context)
buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)
for _ in sys.stdin:
    cl.enqueue_fill_buffer(queue, buffer, b"x", 0, 64).wait()
    print("filled", flush=True)
