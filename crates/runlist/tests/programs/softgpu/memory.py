"""Every way to get memory, and every way to lose it."""

import ctypes
import os

import pynvml
from common import MIB, Context, InContext, cu, fails, new_stream, ok, peer, read, stalled, write

DESCRIPTOR = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
POOL = cu.CUmemPool_attribute


def on_device(properties):
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    return properties


def create_physical(size):
    properties = on_device(cu.CUmemAllocationProp())
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.requestedHandleTypes = DESCRIPTOR
    return ok(cu.cuMemCreate(size, properties, 0))


def allow(address, size):
    access = on_device(cu.CUmemAccessDesc())
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    ok(cu.cuMemSetAccess(address, size, [access], 1))


def export_a_block(_, pipe):
    address = ok(cu.cuMemAlloc(64 * MIB))
    write(address, b"shared")
    handle = ok(cu.cuIpcGetMemHandle(address))
    pipe.send((os.getpid(), ctypes.string_at(handle.getPtr(), 64)))
    pipe.recv()


class Plain(InContext):
    def test_it_holds_data_and_starts_as_zeros(self):
        data = os.urandom(3 * MIB + 5)
        first, second = (ok(cu.cuMemAlloc(len(data))) for _ in range(2))
        write(first, data)
        ok(cu.cuMemcpyDtoD(second, first, len(data)))
        ok(cu.cuMemsetD16(int(second) + 2, 0x0201, 2))
        self.assertEqual(read(second, len(data)), data[:2] + b"\1\2\1\2" + data[6:])
        ok(cu.cuMemFree(first))
        self.assertEqual(read(ok(cu.cuMemAlloc(len(data))), len(data)), bytes(len(data)))

    def test_the_whole_device_can_be_had_and_no_more(self):
        free, _ = ok(cu.cuMemGetInfo())
        size = free - free % (2 * MIB)
        everything = ok(cu.cuMemAlloc(size))
        ok(cu.cuMemsetD8(everything, 0, size))
        write(int(everything) + size - 3, b"end")
        self.assertEqual(read(int(everything) + size - 4, 4), b"\0end")
        fails("OUT_OF_MEMORY", cu.cuMemAlloc(2 * MIB))
        fails("OUT_OF_MEMORY", cu.cuMemAlloc(2**64 - 1))

    def test_small_blocks_share_a_page_without_overlapping(self):
        blocks = [ok(cu.cuMemAlloc(300 + n)) for n in range(250)]
        for n, block in enumerate(blocks):
            ok(cu.cuMemsetD8(block, n, 300 + n))
        self.assert_using(2)
        for n in [*range(0, 250, 2), *range(1, 250, 2)]:
            self.assertEqual(read(blocks[n], 300 + n), bytes([n]) * (300 + n))
            ok(cu.cuMemFree(blocks[n]))
        self.assert_using(0)

    def test_bad_addresses_are_refused(self):
        block, _neighbour = (ok(cu.cuMemAlloc(512)) for _ in range(2))
        fails("INVALID_VALUE", cu.cuMemAlloc(0))
        fails("INVALID_VALUE", cu.cuMemsetD8(block, 1, 513))
        fails("INVALID_VALUE", cu.cuMemsetD32(int(block) + 1, 1, 1))
        fails("INVALID_VALUE", cu.cuMemFree(int(block) + 8))
        ok(cu.cuMemFree(block))
        fails("INVALID_VALUE", cu.cuMemFree(block))
        fails("INVALID_VALUE", cu.cuMemcpyHtoD(block, b"late", 4))

    def test_a_larger_heap_limit_takes_memory(self):
        heap = cu.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE
        default = ok(cu.cuCtxGetLimit(heap))
        ok(cu.cuCtxSetLimit(heap, default + 100 * MIB))
        self.assert_using(100)
        fails("OUT_OF_MEMORY", cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_STACK_SIZE, 512 << 10))
        ok(cu.cuCtxSetLimit(heap, default))
        self.assert_using(0)

    def test_a_mipmapped_array_holds_all_its_levels(self):
        shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
        shape.Width, shape.Height, shape.NumChannels = 2048, 2048, 4
        shape.Format = cu.CUarray_format.CU_AD_FORMAT_UNSIGNED_INT8
        array = ok(cu.cuMipmappedArrayCreate(shape, 2))
        self.assert_using(16 + 4)
        level = ok(cu.cuMipmappedArrayGetLevel(array, 1))
        self.assertEqual(ok(cu.cuArray3DGetDescriptor(level)).Width, 1024)
        fails("INVALID_VALUE", cu.cuArrayDestroy(level))
        ok(cu.cuMipmappedArrayDestroy(array))
        self.assert_using(0)

    def test_managed_memory_is_open_to_the_host(self):
        address = ok(cu.cuMemAllocManaged(4, 1))
        ok(cu.cuMemsetD8(address, ord("m"), 4))
        self.assertEqual(ctypes.string_at(int(address), 4), b"mmmm")

    def test_pitched_memory_and_arrays_keep_their_rows(self):
        pitched, pitch = ok(cu.cuMemAllocPitch(4, 2, 4))
        ok(cu.cuMemsetD2D8(pitched, pitch, 7, 4, 2))
        write(int(pitched) + pitch, b"abcd")
        shape = cu.CUDA_ARRAY_DESCRIPTOR()
        shape.Width, shape.Height, shape.NumChannels = 1024, 1024, 1
        shape.Format = cu.CUarray_format.CU_AD_FORMAT_FLOAT
        array = ok(cu.cuArrayCreate(shape))
        self.assert_using(2 + 4)
        copy = cu.CUDA_MEMCPY2D()
        copy.srcMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
        copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_ARRAY
        copy.srcDevice, copy.srcPitch, copy.dstArray = pitched, pitch, array
        copy.WidthInBytes, copy.Height, copy.dstY = 4, 2, 1023
        fails("INVALID_VALUE", cu.cuMemcpy2D(copy))
        copy.dstY = 0
        ok(cu.cuMemcpy2D(copy))
        copy.srcMemoryType, copy.srcArray, copy.srcY = copy.dstMemoryType, array, 1
        copy.dstMemoryType, copy.dstDevice = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE, pitched
        copy.Height = 1
        ok(cu.cuMemcpy2D(copy))
        self.assertEqual(read(pitched, 4), b"abcd")
        ok(cu.cuArrayDestroy(array))
        self.assert_using(2)

    def test_a_context_takes_its_memory_with_it_but_not_pools_or_physical_memory(self):
        other = Context()
        ok(cu.cuMemAlloc(100 * MIB))
        pooled, physical = ok(cu.cuMemAllocAsync(32 * MIB, 0)), create_physical(4 * MIB)
        other.destroy()
        self.assert_using(32 + 4)
        ok(cu.cuMemFree(pooled))
        ok(cu.cuMemRelease(physical))
        self.assert_using(0)

    def test_shared_memory_counts_once_and_outlives_its_killed_owner(self):
        pynvml.nvmlInit()
        device = pynvml.nvmlDeviceGetHandleByIndex(0)

        def processes():
            listed = pynvml.nvmlDeviceGetComputeRunningProcesses(device)
            return {process.pid: process.usedGpuMemory for process in listed}

        with peer(export_a_block) as pipe:
            pid, contents = pipe.recv()
            handle = cu.CUipcMemHandle()
            ctypes.memmove(handle.getPtr(), contents, 64)
            address = ok(cu.cuIpcOpenMemHandle(handle, 1))
            expected = {os.getpid(): self.baseline, pid: self.baseline + 64 * MIB}
            self.assertEqual(processes(), expected)
        self.assertEqual(processes(), {os.getpid(): self.baseline})
        self.assert_using(64)
        self.assertEqual(read(address, 6), b"shared")
        ok(cu.cuIpcCloseMemHandle(address))
        self.assert_using(0)
        fails("INVALID_HANDLE", cu.cuIpcOpenMemHandle(handle, 1))


class Pools(InContext):
    def test_a_pool_keeps_freed_memory_up_to_its_threshold(self):
        properties = on_device(cu.CUmemPoolProps())
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.maxSize = 64 * MIB
        pool = ok(cu.cuMemPoolCreate(properties))
        threshold = cu.cuuint64_t(32 * MIB)
        ok(cu.cuMemPoolSetAttribute(pool, POOL.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold))
        blocks = [ok(cu.cuMemAllocFromPoolAsync(20 * MIB, pool, 0)) for _ in range(2)]
        fails("OUT_OF_MEMORY", cu.cuMemAllocFromPoolAsync(20 * MIB, pool, 0))
        for block in blocks:
            ok(cu.cuMemFreeAsync(block, 0))
        self.assert_using(64)
        ok(cu.cuStreamSynchronize(0))
        reserved = ok(cu.cuMemPoolGetAttribute(pool, POOL.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT))
        self.assertEqual(int(reserved), 32 * MIB)
        ok(cu.cuMemPoolTrimTo(pool, 0))
        self.assert_using(0)

    def test_only_the_stream_that_freed_a_block_gets_it_back_early(self):
        first, second = new_stream(), new_stream()
        with stalled(first):
            block = ok(cu.cuMemAllocAsync(MIB, first))
            ok(cu.cuMemFreeAsync(block, first))
            elsewhere = ok(cu.cuMemAllocAsync(MIB, second))
            again = ok(cu.cuMemAllocAsync(MIB, first))
        self.assertNotEqual(int(elsewhere), int(block))
        self.assertEqual(int(again), int(block))
        ok(cu.cuMemFreeAsync(elsewhere, second))
        ok(cu.cuMemFreeAsync(again, first))
        ok(cu.cuCtxSynchronize())
        self.assert_using(0)


class VirtualMemory(InContext):
    def test_mappings_alias_and_join_up_and_keep_released_memory(self):
        start = int(ok(cu.cuMemAddressReserve(1 << 40, 0, 0, 0)))
        self.assert_using(0)
        handle = create_physical(2 * MIB)
        for address in (start, start + 2 * MIB):
            ok(cu.cuMemMap(address, 2 * MIB, 0, handle, 0))
        fails("INVALID_VALUE", cu.cuMemMap(start, 2 * MIB, 0, handle, 0))
        ok(cu.cuMemRelease(handle))
        fails("INVALID_VALUE", cu.cuMemcpyHtoD(start, b"no access yet", 2))
        allow(start, 4 * MIB)
        write(start + 2 * MIB - 2, b"wrap")
        self.assertEqual(read(start, 2), b"ap")
        fails("INVALID_VALUE", cu.cuMemAddressFree(start, 1 << 40))
        retained = ok(cu.cuMemRetainAllocationHandle(start + 1))
        ok(cu.cuMemUnmap(start, 4 * MIB))
        self.assert_using(2)
        ok(cu.cuMemRelease(retained))
        self.assert_using(0)
        ok(cu.cuMemAddressFree(start, 1 << 40))

    def test_an_exported_descriptor_is_a_reference(self):
        handle = create_physical(8 * MIB)
        descriptor = ok(cu.cuMemExportToShareableHandle(handle, DESCRIPTOR, 0))
        ok(cu.cuMemRelease(handle))
        ok(cu.cuMemRelease(ok(cu.cuMemImportFromShareableHandle(descriptor, DESCRIPTOR))))
        self.assert_using(8)
        os.close(descriptor)
        self.assert_using(0)
