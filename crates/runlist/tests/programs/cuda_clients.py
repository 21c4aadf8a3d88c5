"""Has the client that is named print the device's size in MiB, once it has met the quota."""

import sys

MIB = 1 << 20


def refuses(allocate, size):
    allocate(MIB)
    try:
        allocate(size)
    except Exception as error:
        return "out_of_memory" in f"{error} {error.__cause__}".lower().replace(" ", "_")
    return False


def bindings():
    from cuda.bindings import driver

    driver.cuInit(0)
    driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
    _, free, total = driver.cuMemGetInfo()
    assert driver.cuMemAlloc(free + 1)[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    assert driver.cuMemAlloc(free)[0] == driver.CUresult.CUDA_SUCCESS
    return total


def core():
    from cuda.bindings import driver
    from cuda.core import Device

    device = Device()
    device.set_current()
    total, stream = driver.cuMemGetInfo()[2], device.create_stream()
    assert refuses(lambda size: device.allocate(size, stream=stream), total)
    return total


def numba():
    from numba import cuda

    total = cuda.current_context().get_memory_info().total
    assert refuses(lambda size: cuda.device_array(size, dtype="u1"), total)
    return total


def tinygrad():
    from tinygrad import Device

    allocate, total = Device["CUDA"].allocator.alloc, pynvml()
    assert refuses(allocate, total)
    return total


def pynvml():
    import pynvml

    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).total


def nvitop():
    from nvitop import Device

    return Device(0).memory_total()


def gpustat():
    import gpustat

    return gpustat.new_query()[0].memory_total * MIB


print(globals()[sys.argv[1]]() // MIB)
