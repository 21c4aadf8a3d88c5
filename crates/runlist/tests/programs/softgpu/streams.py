"""Ordering, timing and strictness. Times are the model's, so a slow machine cannot change them."""

import ctypes
import os
import subprocess
import sys
import time

import pynvml
from common import (
    HOST_FUNCTION,
    MIB,
    Context,
    InContext,
    cu,
    fails,
    milliseconds,
    new_stream,
    ok,
    peer,
    read,
    record,
    stalled,
)

MILLISECOND = 1_000_000


def hog(gpu, pipe):
    gpu.launch("forever")
    pipe.send(os.getpid())
    pipe.recv()


def meet(gpu, pipe):
    gpu.launch("barrier", 3)
    pipe.send("launched")
    ok(cu.cuCtxSynchronize())
    pipe.send("met")


class Timing(InContext):
    def time(self, enqueue):
        """The device's time for work that is all in its stream before any of it starts."""
        stream = new_stream()
        with stalled(stream):
            start = record(stream)
            enqueue(stream)
            end = record(stream)
        return milliseconds(start, end)

    def test_spin_lasts_as_long_as_it_says(self):
        elapsed = self.time(lambda stream: self.gpu.launch("spin", 7 * MILLISECOND, stream))
        self.assertAlmostEqual(elapsed, 7, delta=0.01)

    def test_events_include_the_slices_of_another_process(self):
        with peer(hog) as pipe:
            pipe.recv()
            elapsed = self.time(lambda stream: self.gpu.launch("spin", 19 * MILLISECOND, stream))
        self.assertAlmostEqual(elapsed, 19 + 9 * 2.05, delta=0.01)

    def test_streams_overlap_unless_a_kernel_fills_the_device(self):
        def two_kernels(blocks):
            def enqueue(stream):
                side = new_stream()
                ok(cu.cuStreamWaitEvent(side, record(stream), 0))
                for each in (stream, side):
                    self.gpu.launch("spin", 5 * MILLISECOND, each, blocks)
                ok(cu.cuStreamWaitEvent(stream, record(side), 0))

            return self.time(enqueue)

        self.assertAlmostEqual(two_kernels(blocks=1), 5, delta=0.01)
        self.assertAlmostEqual(two_kernels(blocks=1000), 10, delta=0.01)

    def test_nvml_comes_to_show_who_keeps_the_device_busy(self):
        pynvml.nvmlInit()
        device = pynvml.nvmlDeviceGetHandleByIndex(0)
        with peer(hog) as pipe:
            pid = pipe.recv()
            # Over two sampling periods, so that a whole one has seen nobody else.
            time.sleep(0.41)
            self.assertEqual(pynvml.nvmlDeviceGetUtilizationRates(device).gpu, 100)
            [sample] = pynvml.nvmlDeviceGetProcessUtilization(device, 0)
        self.assertEqual((sample.pid, sample.smUtil), (pid, 100))

    def test_an_event_keeps_its_time_after_its_ring_has_wrapped(self):
        start = record(0)
        self.gpu.launch("spin", MILLISECOND)
        end = record(0)
        for _ in range(3000):
            self.gpu.launch("spin", 20_000)
        last = record(0)
        self.assertGreaterEqual(milliseconds(start, end), 1)
        self.assertGreaterEqual(milliseconds(end, last), 60)


class Ordering(InContext):
    def test_a_barrier_waits_for_peers_in_other_processes_and_on_other_devices(self):
        with peer(meet) as pipe:
            pipe.recv()
            self.gpu.launch("barrier", 3)
            fails("NOT_READY", cu.cuStreamQuery(0))
            other = Context(device=1)
            other.launch("barrier", 3)
            other.destroy()
            ok(cu.cuCtxSynchronize())
            self.assertEqual(pipe.recv(), "met")

    def test_a_copy_happens_when_its_stream_gets_to_it(self):
        stream, block = new_stream(), ok(cu.cuMemAlloc(MIB))
        pinned = ok(cu.cuMemAllocHost(MIB))
        with stalled(stream):
            ok(cu.cuMemcpyHtoDAsync(block, pinned, MIB, stream))
            ctypes.memmove(pinned, b"late", 4)
            self.assertEqual(read(block, 4), bytes(4))
        ok(cu.cuStreamSynchronize(stream))
        self.assertEqual(read(block, 4), b"late")

    def test_the_legacy_stream_and_blocking_streams_wait_for_each_other(self):
        blocking, free = new_stream(0), new_stream()
        for first, second in ((0, blocking), (blocking, 0), (0, cu.CU_STREAM_PER_THREAD)):
            with stalled(first):
                held = record(second)
                ok(cu.cuEventSynchronize(record(free)))
                fails("NOT_READY", cu.cuEventQuery(held))
            ok(cu.cuEventSynchronize(held))

    def test_a_stream_waits_for_a_value_that_another_stream_or_the_host_writes(self):
        waiter, writer = new_stream(), new_stream()
        flag, pinned = ok(cu.cuMemAlloc(8)), ok(cu.cuMemAllocHost(4))
        ok(cu.cuStreamWriteValue64(writer, flag, 4 << 32, 0))
        ok(cu.cuStreamWaitValue64(waiter, flag, 5 << 32, 0))
        passed = record(waiter)
        ok(cu.cuStreamWaitValue32(waiter, pinned, 7, 1))
        ok(cu.cuStreamSynchronize(writer))
        fails("NOT_READY", cu.cuEventQuery(passed))
        ok(cu.cuStreamWriteValue64(writer, flag, 6 << 32, 0))
        ok(cu.cuEventSynchronize(passed))
        fails("NOT_READY", cu.cuStreamQuery(waiter))
        ctypes.c_uint32.from_address(pinned).value = 7
        ok(cu.cuStreamSynchronize(waiter))

    def test_stream_0_is_the_threads_own_to_a_per_thread_export(self):
        library = ctypes.CDLL("libcuda.so.1")
        with stalled(0):
            self.assertEqual(library.cuStreamQuery(None), cu.CUresult.CUDA_ERROR_NOT_READY)
            self.assertEqual(library.cuStreamQuery_ptsz(None), cu.CUresult.CUDA_SUCCESS)

    def test_a_destroyed_stream_finishes_its_work(self):
        stream = new_stream()
        with stalled(stream):
            event = record(stream)
            ok(cu.cuStreamDestroy(stream))
            fails("INVALID_HANDLE", cu.cuStreamQuery(stream))
        ok(cu.cuEventSynchronize(event))


class Strictness(InContext):
    def test_objects_of_another_context_are_refused(self):
        event, stream = ok(cu.cuEventCreate(0)), new_stream()
        other = Context()
        fails("INVALID_HANDLE", self.gpu.try_launch("plain"))
        fails("INVALID_HANDLE", other.try_launch("plain", stream=stream))
        fails("INVALID_HANDLE", cu.cuEventRecord(event, 0))
        other.destroy()
        ok(cu.cuCtxPopCurrent())
        fails("INVALID_CONTEXT", cu.cuMemAlloc(1))
        fails("INVALID_CONTEXT", cu.cuCtxSetCurrent(other.handle))

    def test_a_reset_primary_context_is_dead_until_it_is_retained_again(self):
        ok(cu.cuCtxPushCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
        block = ok(cu.cuMemAlloc(1))
        ok(cu.cuDevicePrimaryCtxReset(0))
        fails("CONTEXT_IS_DESTROYED", cu.cuMemAlloc(1))
        ok(cu.cuDevicePrimaryCtxRetain(0))
        fails("INVALID_VALUE", cu.cuMemFree(block))
        for _ in range(2):
            ok(cu.cuDevicePrimaryCtxRelease(0))
        fails("INVALID_CONTEXT", cu.cuDevicePrimaryCtxRelease(0))
        ok(cu.cuCtxPopCurrent())
        self.assert_using(0)

    def test_bad_launches_and_images_are_refused(self):
        for shape in ({"blocks": 0}, {"threads": 1025}, {"shared": 49 << 10}):
            fails("INVALID_VALUE", self.gpu.try_launch("plain", **shape))
        too_large = (self.gpu.kernels["plain"], 100_000, 1, 1, 32, 1, 1, 0, 0, 0)
        fails("COOPERATIVE_LAUNCH_TOO_LARGE", cu.cuLaunchCooperativeKernel(*too_large))
        fails("NOT_FOUND", cu.cuModuleGetFunction(self.gpu.module, b"absent"))
        fails("INVALID_PTX", cu.cuModuleLoadData(b"int main() {}"))
        fails("INVALID_PTX", cu.cuModuleLoadData(b".version 8.6\n.target sm_100a"))
        fails("NOT_SUPPORTED", cu.cuGetExportTable(cu.CUuuid()))
        ok(cu.cuModuleUnload(self.gpu.module))
        fails("INVALID_HANDLE", self.gpu.try_launch("plain"))

    def test_only_finished_timed_events_have_times(self):
        done = record(0)
        fails("INVALID_HANDLE", cu.cuEventElapsedTime(done, ok(cu.cuEventCreate(0))))
        fails("INVALID_HANDLE", cu.cuEventElapsedTime(done, record(0, flags=2)))
        with stalled(0):
            fails("NOT_READY", cu.cuEventElapsedTime(done, record(0)))

    def test_a_host_function_may_not_call_cuda(self):
        results = []
        function = HOST_FUNCTION(lambda _: results.append(cu.cuMemAlloc(1)))
        ok(cu.cuLaunchHostFunc(0, cu.CUhostFn(ctypes.cast(function, ctypes.c_void_p).value), 0))
        ok(cu.cuCtxSynchronize())
        fails("NOT_PERMITTED", results[0])

    def test_a_forked_child_can_use_nothing_and_harms_nothing(self):
        if (child := os.fork()) == 0:
            os._exit(int(cu.cuInit(0)[0]) + int(cu.cuMemAlloc(1)[0]))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        self.assertEqual(status, 2 * cu.CUresult.CUDA_ERROR_NOT_INITIALIZED)
        self.assert_using(0)

    def test_cuda_visible_devices_selects_and_orders(self):
        script = """from common import cu
print(int(cu.cuInit(0)[0]), *(cu.cuDeviceGetPCIBusId(13, n)[1][5:7].decode()
    for n in range(cu.cuDeviceGetCount()[1] or 0)))"""
        expected = {"1,0": "0 11 10", "GPU-01,7,0": "0 11", "": "100", "0,0": "101"}
        for mask, devices in expected.items():
            environment = os.environ | {"CUDA_VISIBLE_DEVICES": mask}
            output = subprocess.check_output([sys.executable, "-c", script], env=environment)
            self.assertEqual(output.decode().strip(), devices)
