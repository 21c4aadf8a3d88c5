"""Graphs, and the rules of capture."""

from concurrent.futures import ThreadPoolExecutor

from common import MIB, InContext, cu, fails, milliseconds, new_stream, ok, read, record, stalled

GLOBAL, THREAD_LOCAL, RELAXED = cu.CUstreamCaptureMode


class Graphs(InContext):
    def setUp(self):
        super().setUp()
        self.stream = new_stream(0)

    def begin(self, mode=GLOBAL):
        ok(cu.cuStreamBeginCapture(self.stream, mode))

    def end(self, flags=0):
        return ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(self.stream)), flags))

    def in_another_thread(self, call):
        with ThreadPoolExecutor(initializer=cu.cuCtxSetCurrent, initargs=[self.gpu.handle]) as pool:
            return pool.submit(call).result()

    def test_captured_work_runs_at_each_launch_and_not_before(self):
        block, side = ok(cu.cuMemAlloc(4)), new_stream()
        self.begin()
        ok(cu.cuStreamWaitEvent(side, record(self.stream), 0))
        ok(cu.cuMemsetD8Async(block, 9, 4, side))
        self.gpu.launch("spin", 3_000_000, side)
        ok(cu.cuStreamWaitEvent(self.stream, record(side), 0))
        graph = self.end()
        self.assertEqual(read(block, 4), bytes(4))
        with stalled(self.stream):
            start = record(self.stream)
            for _ in range(2):
                ok(cu.cuGraphLaunch(graph, self.stream))
            end = record(self.stream)
        self.assertGreaterEqual(milliseconds(start, end), 6)
        self.assertEqual(read(block, 4), b"\x09" * 4)

    def test_branches_overlap_and_the_stream_waits_for_them_all(self):
        sides = [new_stream() for _ in range(2)]
        self.begin()
        self.gpu.launch("spin", 1_000_000, self.stream)
        fork = record(self.stream)
        for side, length in zip(sides, (2_000_000, 4_000_000), strict=True):
            ok(cu.cuStreamWaitEvent(side, fork, 0))
            self.gpu.launch("spin", length, side)
            ok(cu.cuStreamWaitEvent(self.stream, record(side), 0))
        graph = self.end()
        with stalled(self.stream):
            start = record(self.stream)
            for _ in range(3):
                ok(cu.cuGraphLaunch(graph, self.stream))
            end = record(self.stream)
        self.assertAlmostEqual(milliseconds(start, end), 3 * (1 + 4), delta=0.01)

    def test_graph_memory_is_taken_at_launch_and_kept_until_trimmed(self):
        self.begin()
        block = ok(cu.cuMemAllocAsync(10 * MIB, self.stream))
        ok(cu.cuMemsetD8Async(block, 5, 1, self.stream))
        graph = self.end()
        self.assert_using(0)
        ok(cu.cuGraphLaunch(graph, self.stream))
        self.assertEqual(read(block, 1), b"\5")
        fails("INVALID_VALUE", cu.cuGraphLaunch(graph, self.stream))
        ok(cu.cuMemFreeAsync(block, self.stream))
        ok(cu.cuGraphLaunch(graph, self.stream))
        ok(cu.cuGraphExecDestroy(graph))
        ok(cu.cuStreamSynchronize(self.stream))
        ok(cu.cuMemFree(block))
        self.assert_using(10)
        ok(cu.cuDeviceGraphMemTrim(0))
        self.assert_using(0)

    def test_a_graph_can_be_built_by_hand(self):
        graph, fill = ok(cu.cuGraphCreate(0)), cu.CUDA_MEMSET_NODE_PARAMS()
        fill.dst = block = ok(cu.cuMemAlloc(4))
        fill.elementSize, fill.width, fill.height, fill.value = 2, 2, 1, 0x6261
        first = ok(cu.cuGraphAddEmptyNode(graph, [], 0))
        ok(cu.cuGraphAddMemsetNode(graph, [first], 1, fill, self.gpu.handle))
        outer = ok(cu.cuGraphCreate(0))
        fails("INVALID_VALUE", cu.cuGraphAddEmptyNode(outer, [first], 1))
        ok(cu.cuGraphAddChildGraphNode(outer, [], 0, graph))
        ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(outer, 0)), 0))
        self.assertEqual(read(block, 4), b"abab")

    def test_these_calls_break_a_capture(self):
        earlier = record(self.stream)
        for error, call in [
            ("STREAM_CAPTURE_UNSUPPORTED", lambda: cu.cuMemAlloc(1)),
            ("STREAM_CAPTURE_UNSUPPORTED", lambda: cu.cuStreamQuery(self.stream)),
            ("STREAM_CAPTURE_UNSUPPORTED", lambda: cu.cuEventQuery(earlier)),
            ("STREAM_CAPTURE_UNSUPPORTED", cu.cuCtxSynchronize),
            ("STREAM_CAPTURE_IMPLICIT", lambda: self.gpu.try_launch("plain")),
            ("STREAM_CAPTURE_ISOLATION", lambda: cu.cuStreamWaitEvent(self.stream, earlier, 0)),
            ("CAPTURED_EVENT", lambda: cu.cuEventQuery(record(self.stream))),
        ]:
            self.begin()
            fails(error, call())
            fails("STREAM_CAPTURE_INVALIDATED", self.gpu.try_launch("plain", stream=self.stream))
            fails("STREAM_CAPTURE_INVALIDATED", cu.cuStreamEndCapture(self.stream))

    def test_another_thread_breaks_only_a_global_capture_and_only_unless_relaxed(self):
        done = record(self.stream)
        ok(cu.cuEventSynchronize(done))

        def query_relaxed():
            ok(cu.cuThreadExchangeStreamCaptureMode(RELAXED))
            return cu.cuEventQuery(done)

        self.begin(THREAD_LOCAL)
        ok(self.in_another_thread(lambda: cu.cuEventQuery(done)))
        self.end()
        self.begin(GLOBAL)
        ok(self.in_another_thread(query_relaxed))
        fails("STREAM_CAPTURE_UNSUPPORTED", self.in_another_thread(lambda: cu.cuEventQuery(done)))
        fails("STREAM_CAPTURE_INVALIDATED", cu.cuStreamEndCapture(self.stream))

    def test_a_capture_must_end_joined_where_it_began(self):
        fails("STREAM_CAPTURE_UNSUPPORTED", cu.cuStreamBeginCapture(0, GLOBAL))
        side = new_stream()
        self.begin()
        fails("STREAM_CAPTURE_IMPLICIT", cu.cuStreamIsCapturing(0))
        ok(cu.cuStreamWaitEvent(side, record(self.stream), 0))
        self.gpu.launch("plain", stream=side)
        fails("STREAM_CAPTURE_UNJOINED", cu.cuStreamEndCapture(self.stream))
        self.begin()
        ended = self.in_another_thread(lambda: cu.cuStreamEndCapture(self.stream))
        fails("STREAM_CAPTURE_WRONG_THREAD", ended)
