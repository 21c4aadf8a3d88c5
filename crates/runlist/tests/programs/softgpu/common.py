"""The driver API, through NVIDIA's own bindings, for tests that run on two software GPUs."""

import contextlib
import ctypes
import multiprocessing
import os
import subprocess
import threading
import unittest

from cuda.bindings import driver as cu

MIB = 1 << 20
KERNELS = ("spin", "barrier", "forever", "plain")
PTX = b".version 7.0\n.target sm_75\n.address_size 64\n" + b"".join(
    b".visible .entry %s(.param .u64 n) { ret; }\n" % name.encode() for name in KERNELS
)
NON_BLOCKING = 1
HOST_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def ok(result):
    assert result[0] == cu.CUresult.CUDA_SUCCESS, result[0]
    return result[1] if len(result) == 2 else result[1:]


def fails(error, result):
    assert result[0].name == f"CUDA_ERROR_{error}", result[0]


def used():
    free, total = ok(cu.cuMemGetInfo())
    return total - free


def write(address, data):
    ok(cu.cuMemcpyHtoD(address, data, len(data)))


def read(address, size):
    data = bytearray(size)
    ok(cu.cuMemcpyDtoH(data, address, size))
    return bytes(data)


def new_stream(flags=NON_BLOCKING):
    return ok(cu.cuStreamCreate(flags))


def record(stream, flags=0):
    event = ok(cu.cuEventCreate(flags))
    ok(cu.cuEventRecord(event, stream))
    return event


def milliseconds(start, end):
    ok(cu.cuEventSynchronize(end))
    return ok(cu.cuEventElapsedTime(start, end))


@contextlib.contextmanager
def stalled(stream):
    """Nothing that is put in the stream meanwhile can start."""
    go, gone = threading.Event(), threading.Event()
    function = HOST_FUNCTION(lambda _: (go.wait(), gone.set()))
    stalled.functions.append(function)
    ok(cu.cuLaunchHostFunc(stream, cu.CUhostFn(ctypes.cast(function, ctypes.c_void_p).value), 0))
    try:
        yield
    finally:
        go.set()
        gone.wait()


# A callback's code must outlast its return.
stalled.functions = []


def inject(fault):
    subprocess.run([os.environ["RUNLIST"], "softgpu", "--inject", fault, "true"], check=True)


class Context:
    def __init__(self, device=0):
        ok(cu.cuInit(0))
        self.handle = ok(cu.cuCtxCreate(None, 0, device))
        self.module = ok(cu.cuModuleLoadData(PTX))
        self.kernels = {k: ok(cu.cuModuleGetFunction(self.module, k.encode())) for k in KERNELS}

    def try_launch(self, kernel, parameter=0, stream=0, blocks=1, threads=32, shared=0):
        shape = (blocks, 1, 1, threads, 1, 1, shared)
        parameters = ((parameter,), (ctypes.c_uint64,))
        return cu.cuLaunchKernel(self.kernels[kernel], *shape, stream, parameters, 0)

    def launch(self, *arguments, **options):
        ok(self.try_launch(*arguments, **options))

    def destroy(self):
        ok(cu.cuCtxDestroy(self.handle))


def _be_peer(function, pipe):
    function(Context(), pipe)


@contextlib.contextmanager
def peer(function):
    """Runs `function(context, pipe)` in another process, which is killed at the end."""
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    process = spawn.Process(target=_be_peer, args=(function, theirs))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()


class InContext(unittest.TestCase):
    def setUp(self):
        self.gpu = Context()
        self.baseline = used()
        self.addCleanup(cu.cuCtxDestroy, self.gpu.handle)

    def assert_using(self, mebibytes):
        self.assertEqual(used() - self.baseline, mebibytes * MIB)
