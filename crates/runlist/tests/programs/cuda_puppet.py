"""A CUDA program that takes one order a line, and answers each with a line.

An order is a function below and its arguments. Sizes are in MiB. A call that fails is answered
with its error code.
"""

import ctypes
import os
import signal
import struct
import sys
import threading
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p, create_string_buffer

MIB = 1 << 20
KERNELS = ["spin", "barrier", "forever"]
PTX = ".version 7.0\n.target sm_75\n.address_size 64\n" + "".join(
    f".visible .entry {name}(.param .u64 argument) {{ ret; }}\n" for name in KERNELS
)
ON_DEVICE_0 = struct.pack("iiii", 1, 0, 1, 0).ljust(88, b"\0")

cuda = ctypes.CDLL("libcuda.so.1")
kernels = {}
frees = []
launches = []
context = c_void_p()


class Refused(Exception):
    pass


def nvml():
    """Loaded late, when the shim has already used it for itself."""
    return ctypes.CDLL("libnvidia-ml.so.1")


def call(name, *arguments):
    if status := getattr(nvml() if name.startswith("nvml") else cuda, name)(*arguments):
        raise Refused(status)


def get(name, *arguments, kind=c_void_p):
    """Makes a call whose first parameter is its output."""
    output = kind()
    call(name, byref(output), *arguments)
    return output


def new_stream():
    return get("cuStreamCreate", 1)


def pid():
    return os.getpid()


def open_(kind="primary", device=0):
    call("cuInit", 0)
    if kind == "primary":
        context.value = get("cuDevicePrimaryCtxRetain", device).value
        call("cuCtxSetCurrent", context)
    else:
        context.value = get("cuCtxCreate_v2", 0, device).value
    module = get("cuModuleLoadData", PTX.encode())
    kernels.update({name: get("cuModuleGetFunction", module, name.encode()) for name in KERNELS})


def close(how):
    call(how, context if how == "cuCtxDestroy_v2" else 0)


def retain():
    get("cuDevicePrimaryCtxRetain", 0)


def uuids():
    call("cuInit", 0)
    found = []
    for device in range(get("cuDeviceGetCount", kind=c_int).value):
        found.append(bytes(get("cuDeviceGetUuid", device, kind=ctypes.c_ubyte * 16)).hex())
    return ",".join(found)


# Memory


def allocate(kind, size):
    frees.append(globals()[f"allocate_{kind}"](c_size_t(size * MIB)))


def free():
    frees.pop()()


def allocate_plain(size):
    address = get("cuMemAlloc_v2", size)
    return lambda: call("cuMemFree_v2", address)


def allocate_managed(size):
    address = get("cuMemAllocManaged", size, 1)
    return lambda: call("cuMemFree_v2", address)


def allocate_pitched(size):
    """Rows of 260 bytes are padded to 512."""
    rows = c_size_t(size.value // 512)
    address = get("cuMemAllocPitch_v2", byref(c_size_t()), c_size_t(260), rows, 4)
    return lambda: call("cuMemFree_v2", address)


def allocate_array(size):
    array = get("cuArrayCreate_v2", struct.pack("NNII", 4096, size.value // 65536, 0x20, 4))
    return lambda: call("cuArrayDestroy", array)


def allocate_async(size):
    return free_async(get("cuMemAllocAsync", size, None))


def allocate_pool(size):
    pool = get("cuMemPoolCreate", ON_DEVICE_0)
    return free_async(get("cuMemAllocFromPoolAsync", size, pool, None))


def free_async(address):
    return lambda: (call("cuMemFreeAsync", address, None), call("cuCtxSynchronize"))


def allocate_graph(size):
    stream = new_stream()
    call("cuStreamBeginCapture_v2", stream, 0)
    try:
        address = get("cuMemAllocAsync", size, stream)
    finally:
        graph = end_capture(stream)
    call("cuGraphLaunch", graph, stream)
    call("cuStreamSynchronize", stream)
    return lambda: (call("cuMemFree_v2", address), call("cuDeviceGraphMemTrim", 0))


def allocate_virtual(size):
    handle = get("cuMemCreate", size, ON_DEVICE_0, c_uint64(0))
    return lambda: call("cuMemRelease", handle)


def map_(size):
    """Leaves memory with a mapping and a retained handle, for `free` to undo in that order."""
    size, zero = c_size_t(size * MIB), c_uint64(0)
    handle = get("cuMemCreate", size, ON_DEVICE_0, zero)
    address = get("cuMemAddressReserve", size, zero, zero, zero)
    call("cuMemMap", address, size, zero, handle, zero)
    call("cuMemRelease", handle)
    retained = get("cuMemRetainAllocationHandle", address)
    frees.append(lambda: call("cuMemRelease", retained))
    frees.append(lambda: call("cuMemUnmap", address, size))


def share(size):
    handle = create_string_buffer(64)
    call("cuIpcGetMemHandle", handle, get("cuMemAlloc_v2", c_size_t(size * MIB)))
    return handle.raw.hex() + "h"


def attach(text):
    class Handle(ctypes.Structure):
        _fields_ = (("bytes", ctypes.c_ubyte * 64),)

    get("cuIpcOpenMemHandle_v2", Handle.from_buffer_copy(bytes.fromhex(text[:-1])), 1)


def memory():
    """Total and free, as CUDA gives them."""
    free_bytes, total = c_size_t(), c_size_t()
    call("cuMemGetInfo_v2", byref(free_bytes), byref(total))
    assert get("cuDeviceTotalMem_v2", 0, kind=c_size_t).value == total.value
    return f"{total.value // MIB} {free_bytes.value // MIB}"


def gpu(index):
    call("nvmlInit_v2")
    handle = c_void_p()
    call("nvmlDeviceGetHandleByIndex_v2", index, byref(handle))
    return handle


def nvml_memory(index=0):
    old, new = (c_uint64 * 3)(), (c_uint64 * 5)(0x02000028)
    call("nvmlDeviceGetMemoryInfo", gpu(index), old)
    call("nvmlDeviceGetMemoryInfo_v2", gpu(index), new)
    assert (old[0], old[1]) == (new[1], new[3]) and new[1] == sum(new[2:])
    return f"{old[0] // MIB} {old[1] // MIB}"


def nvml_uuid(index):
    text = create_string_buffer(96)
    call("nvmlDeviceGetUUID", gpu(index), text, 96)
    return text.value.decode().removeprefix("GPU-").replace("-", "")


def nvml_pids():
    lists = set()
    for suffix, words in [("", 4), ("_v2", 6), ("_v3", 6)]:
        name, count = f"nvmlDeviceGetComputeRunningProcesses{suffix}", c_uint(0)
        assert getattr(nvml(), name)(gpu(0), byref(count), None) == (7 if count.value else 0)
        entries = (c_uint * (words * count.value))()
        call(name, gpu(0), byref(count), entries)
        lists.add(",".join(map(str, sorted(entries[::words]))))
    (only,) = lists
    return only


# Work


def parameters(argument):
    value = c_uint64(argument)
    return (c_void_p * 1)(ctypes.addressof(value)), value


def run(kernel, argument, stream=None, entry="cuLaunchKernel"):
    pointers, _value = parameters(argument)
    call(entry, kernels[kernel], 1, 1, 1, 32, 1, 1, 0, stream, pointers, None)


def end_capture(stream):
    graph = c_void_p()
    call("cuStreamEndCapture", stream, byref(graph))
    return get("cuGraphInstantiateWithFlags", graph, c_uint64(0))


def capture(kernel="spin", argument=100_000, count=1):
    stream = new_stream()
    call("cuStreamBeginCapture_v2", stream, 0)
    for _ in range(count):
        run(kernel, argument, stream)
    kernels["graph"] = end_capture(stream)


def submit(path, nanoseconds=100_000):
    if path == "graph":
        capture("spin", nanoseconds)
        call("cuGraphLaunch", kernels["graph"], None)
    elif path == "extended":
        pointers, _value = parameters(nanoseconds)
        config = struct.pack("7IPPI4x", 1, 1, 1, 32, 1, 1, 0, 0, 0, 0)
        call("cuLaunchKernelEx", config, kernels["spin"], pointers, None)
    elif path == "fill":
        call("cuMemsetD8Async", get("cuMemAlloc_v2", c_size_t(MIB)), 1, c_size_t(MIB), None)
    elif path == "upload":
        call("cuMemcpyHtoD_v2", get("cuMemAlloc_v2", c_size_t(MIB)), bytes(MIB), c_size_t(MIB))
    else:
        run("spin", nanoseconds, entry=path)


def launch(path="cuLaunchKernel"):
    """Submits from another thread, which the gate may hold."""

    def body():
        call("cuCtxSetCurrent", context)
        submit(path)
        call("cuCtxSynchronize")
        thread.succeeded = True

    thread = threading.Thread(target=body, daemon=True)
    launches.append(thread)
    thread.start()


def launched():
    return int(not launches[-1].is_alive())


def check():
    thread = launches.pop()
    thread.join()
    assert thread.succeeded


def synchronize():
    call("cuCtxSynchronize")


def collectives(rounds):
    """Each rank has a stream. A kernel is queued behind the first before the last starts."""
    streams = [new_stream() for _ in range(3)]
    for _ in range(rounds):
        for stream in streams:
            run("barrier", len(streams), stream)
            if stream is streams[1]:
                run("spin", 1000, streams[0])
        synchronize()


def captures_amid_work(rounds):
    """Captures in a stream that is still busy, while another stream is given work too."""
    stream, other = new_stream(), new_stream()
    for _ in range(rounds):
        run("spin", 300_000, stream)
        call("cuStreamBeginCapture_v2", stream, 0)
        for _ in range(10):
            run("spin", 1000, stream)
            run("spin", 20_000, other)
        graph, nodes = c_void_p(), c_size_t()
        call("cuStreamEndCapture", stream, byref(graph))
        call("cuGraphGetNodes", graph, None, byref(nodes))
        assert nodes.value == 10
    synchronize()


def abandon(nanoseconds):
    """Destroys a stream that still has work."""
    stream = new_stream()
    run("spin", nanoseconds, stream)
    call("cuStreamDestroy_v2", stream)


# Processes


def fork():
    """A child finds CUDA unusable, and exits through its handlers."""
    if (child := os.fork()) == 0:
        refused = cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(MIB)) != 0
        ctypes.CDLL(None).exit(0 if refused else 1)
    return os.waitpid(child, 0)[1]


def exec_():
    print(0, flush=True)
    os.execv(sys.executable, [sys.executable, __file__])


def crowd(count):
    """Starts processes at once and kills every other one. Returns how many of the rest failed."""
    start, go = os.pipe()
    children = []
    for _ in range(count):
        if (child := os.fork()) == 0:
            os.close(go)
            os.read(start, 1)
            os._exit(obey("open") or obey("allocate plain 2"))
        children.append(child)
    os.close(go)
    for child in children[::2]:
        os.kill(child, signal.SIGKILL)
    return sum(status != 0 for status in [os.waitpid(child, 0)[1] for child in children][1::2])


def obey(line):
    order, *words = line.split()
    function = globals().get(f"{order}_") or globals()[order.removesuffix("?")]
    try:
        answer = function(*(int(word) if word.isdigit() else word for word in words))
    except Refused as refusal:
        return refusal.args[0]
    return 0 if answer is None else answer


for line in sys.stdin:
    print(obey(line), flush=True)
