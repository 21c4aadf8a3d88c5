"""For `--instant --preemption kernel`."""

from common import Context, InContext, cu, milliseconds, ok, record, stalled


class Options(InContext):
    def test_only_kernels_with_a_stated_length_take_time(self):
        with stalled(0):
            start = record(0)
            self.gpu.launch("plain", blocks=100_000)
            self.gpu.launch("spin", 1_000_000)
            end = record(0)
        self.assertEqual(milliseconds(start, end), 1)

    def test_a_kernel_that_has_started_is_never_interrupted(self):
        self.gpu.launch("spin", 30_000_000)
        other = Context()
        ok(cu.cuEventSynchronize(record(0)))
        other.destroy()
        ok(cu.cuStreamQuery(0))
