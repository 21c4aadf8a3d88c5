"""The watchdog and injected faults. Each class needs GPUs of its own."""

import os
import signal
from pathlib import Path

import pynvml
from common import Context, InContext, cu, fails, inject, ok


class Watched(InContext):
    def setUp(self):
        super().setUp()
        pynvml.nvmlInit()
        self.device = pynvml.nvmlDeviceGetHandleByIndex(0)
        self.events = pynvml.nvmlEventSetCreate()
        xids = pynvml.nvmlEventTypeXidCriticalError
        pynvml.nvmlDeviceRegisterEvents(self.device, xids, self.events)

    def assert_xid(self, xid):
        self.assertEqual(pynvml.nvmlEventSetWait(self.events, 0).eventData, xid)


class Watchdog(Watched):
    """For a limit of 50 ms."""

    def test_it_kills_only_the_guilty_context(self):
        for _ in range(3):
            self.gpu.launch("spin", 40_000_000)
        guilty = Context()
        guilty.launch("forever")
        fails("LAUNCH_TIMEOUT", cu.cuCtxSynchronize())
        fails("LAUNCH_TIMEOUT", cu.cuMemAlloc(1))
        self.assert_xid(8)
        guilty.destroy()
        ok(cu.cuCtxSynchronize())

    def test_it_finds_an_injected_hang(self):
        inject("hang")
        self.gpu.launch("plain")
        fails("LAUNCH_TIMEOUT", cu.cuCtxSynchronize())


class Injected(Watched):
    def test_an_xid_kills_the_running_context(self):
        running = Context()
        running.launch("forever")
        inject("xid31")
        fails("LAUNCH_FAILED", cu.cuCtxSynchronize())
        self.assert_xid(31)
        running.destroy()
        self.gpu.launch("plain")
        ok(cu.cuCtxSynchronize())

    def test_an_ecc_error_kills_every_context_and_is_counted(self):
        inject("ecc")
        fails("ECC_UNCORRECTABLE", self.gpu.try_launch("plain"))
        self.assert_xid(48)
        counter = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
        self.assertEqual(pynvml.nvmlDeviceGetTotalEccErrors(self.device, *counter), 1)
        Context().destroy()


class Lost(Watched):
    def test_a_lost_device_stays_lost_and_the_other_works(self):
        self.gpu.launch("forever")
        inject("lost@0")
        fails("DEVICE_UNAVAILABLE", cu.cuCtxSynchronize())
        fails("DEVICE_UNAVAILABLE", cu.cuCtxCreate(None, 0, 0))
        self.assert_xid(79)
        with self.assertRaises(pynvml.NVMLError_GpuIsLost):
            pynvml.nvmlDeviceGetMemoryInfo(self.device)
        Context(device=1).launch("plain")
        ok(cu.cuCtxSynchronize())


class Killed(InContext):
    def test_the_death_of_the_gpus_process_ends_a_wait(self):
        self.gpu.launch("forever")
        os.kill(server_pid(), signal.SIGKILL)
        fails("DEVICE_UNAVAILABLE", cu.cuCtxSynchronize())


def server_pid():
    """The one process that was started for this test's private folder."""
    folder = os.environ["RUNLIST_DIR"].encode()
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words = (process / "cmdline").read_bytes().split(b"\0")
        except OSError:
            continue
        if words[1:3] == [b"internal", b"softgpu"] and folder in words:
            return int(process.name)
    raise AssertionError("the software GPU is not running")
