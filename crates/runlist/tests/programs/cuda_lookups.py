"""Makes the lookups on standard input, each a name, a version and flags, and prints the answers."""

import ctypes
import sys

cuda = ctypes.CDLL("libcuda.so.1")
for line in sys.stdin:
    name, version, flags = line.split()
    name = name.strip('"')
    address, result = ctypes.c_void_p(), ctypes.c_int()
    status = cuda.cuGetProcAddress_v2(
        name.encode(),
        ctypes.byref(address),
        int(version),
        ctypes.c_uint64(int(flags)),
        ctypes.byref(result),
    )
    print(line.strip(), status, result.value, address.value is not None)
