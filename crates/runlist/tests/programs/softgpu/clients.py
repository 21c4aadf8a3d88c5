"""Other people's programs, unmodified. Each test runs in a process of its own."""

import json
import os
import subprocess
import sys
import unittest

import numpy as np
from common import MIB, Context, cu, ok

NAME = "NVIDIA H100 80GB HBM3"
DATA = np.arange(100_000, dtype=np.float32)


class Compute(unittest.TestCase):
    def test_cuda_core(self):
        from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

        device = Device()
        device.set_current()
        stream = device.create_stream()
        source = 'extern "C" __global__ void spin(unsigned long long nanoseconds) {}'
        options = ProgramOptions(arch=f"sm_{device.arch}")
        kernel = Program(source, "c++", options).compile("cubin").get_kernel("spin")
        first, second = (device.allocate(MIB, stream=stream) for _ in range(2))
        first.fill(7, stream=stream)
        first.copy_to(second, stream=stream)
        start = stream.record(options={"timing_enabled": True})
        launch(stream, LaunchConfig(grid=1, block=1), kernel, np.uint64(5_000_000))
        end = stream.record(options={"timing_enabled": True})
        stream.sync()
        copied = bytearray(MIB)
        ok(cu.cuMemcpyDtoH(copied, second.handle, MIB))
        self.assertEqual((device.name, copied), (NAME, b"\7" * MIB))
        self.assertGreaterEqual(end - start, 5)

    def test_numba_cuda(self):
        from numba import cuda

        @cuda.jit
        def double(values):
            values[cuda.grid(1)] *= 2

        on_device = cuda.to_device(DATA)
        double[100, 1000](on_device)
        cuda.synchronize()
        # Kernels compute nothing.
        np.testing.assert_array_equal(on_device.copy_to_host(), DATA)

    def test_tinygrad(self):
        from tinygrad import GlobalCounters, Tensor

        tensor = Tensor(DATA, device="CUDA").realize()
        np.testing.assert_array_equal(tensor.numpy(), DATA)
        before = GlobalCounters.kernel_count
        np.testing.assert_array_equal((tensor + 1).numpy(), np.zeros_like(DATA))
        self.assertGreater(GlobalCounters.kernel_count, before)


class Monitors(unittest.TestCase):
    def setUp(self):
        Context()
        ok(cu.cuMemAlloc(1000 * MIB))
        free, total = ok(cu.cuMemGetInfo())
        self.used = total - free

    def output_of(self, *words):
        return subprocess.check_output([sys.executable, "-m", *words], text=True)

    def test_nvidia_ml_py(self):
        import pynvml

        pynvml.nvmlInit()
        device = pynvml.nvmlDeviceGetHandleByPciBusId(ok(cu.cuDeviceGetPCIBusId(13, 0))[:12])
        uuid = pynvml.nvmlDeviceGetUUID(device).removeprefix("GPU-").replace("-", "")
        self.assertEqual(bytes.fromhex(uuid), ok(cu.cuDeviceGetUuid(0)).bytes)
        old = pynvml.nvmlDeviceGetMemoryInfo(device)
        new = pynvml.nvmlDeviceGetMemoryInfo(device, pynvml.nvmlMemory_v2)
        self.assertEqual((new.used, old.used), (self.used, self.used + new.reserved))
        self.assertEqual((new.free, old.free), (ok(cu.cuMemGetInfo())[0],) * 2)
        with self.assertRaises(pynvml.NVMLError_NotSupported):
            pynvml.nvmlDeviceGetFanSpeed(device)

    def test_nvitop(self):
        screen = self.output_of("nvitop", "--once", "--ascii")
        for expected in ("H100", f"{self.used // MIB}MiB", str(os.getpid())):
            self.assertIn(expected, screen)

    def test_gpustat(self):
        first, second = json.loads(self.output_of("gpustat", "--json"))["gpus"]
        [process] = first["processes"]
        self.assertEqual((first["name"], second["processes"]), (NAME, []))
        self.assertEqual(process["pid"], os.getpid())
        self.assertEqual(process["gpu_memory_usage"], self.used // MIB)
