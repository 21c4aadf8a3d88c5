"""The libraries against NVIDIA's headers, and the models against real cards' reports."""

import ctypes
import os
import re
import subprocess
import sys
import sysconfig
import unittest
from pathlib import Path
from xml.etree import ElementTree

INCLUDE = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include")
CRATES = Path(__file__).parents[4] / "softgpu"
RUST_SIZES = {"u8": 1, "u16": 2, "u32": 4, "i32": 4, "IpcHandle": 64}
DRIVER_VERSION = 13020


def header(name):
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", (INCLUDE / name).read_text(), flags=re.S)


def exports(crate):
    lines = (CRATES / crate / "exports.txt").read_text().splitlines()
    return [line.split() for line in lines if not line.startswith("#")]


def implemented(crate):
    """The size of each C parameter of each function, from its Rust source."""
    source = "".join(path.read_text() for path in (CRATES / crate / "src/api").iterdir())
    return {
        name: [RUST_SIZES.get(kind.strip(), 8) for kind in re.findall(r"\w: ([^,]+)", body)[1:]]
        for name, body in re.findall(r"fn ((?:cu|nvml)[A-Z]\w+)\(([^{]*)\) -> Result", source)
    }


def prototypes():
    """The parameters of each driver function, by name, version and per-thread suffix."""
    text = header("cudaTypedefs.h") + header("cudaProfilerTypedefs.h")
    pattern = r"CUDAAPI\s*\*\s*PFN_(\w+?)_v(\d{4,5})(_pt\w\w)?\s*\)\s*\((.*?)\)\s*;"
    return {(n, int(v), suffix): p for n, v, suffix, p in re.findall(pattern, text, re.S)}


def split(export):
    name, _, suffix = re.fullmatch(r"(\w+?)(_v\d)?(_pt\w\w)?", export).groups("")
    return name, suffix


class Headers(unittest.TestCase):
    def assert_sizes(self, preamble, functions):
        """Has the C compiler compare the size of every parameter."""
        self.assertGreater(len(functions), 30)
        checks = [preamble]
        for name, sizes, parameters in functions:
            parameters = [p for p in parameters.split(",") if p.strip() not in ("", "void")]
            self.assertEqual(len(sizes), len(parameters), name)
            for size, parameter in zip(sizes, parameters, strict=True):
                checks.append(
                    f'_Static_assert(sizeof(struct {{{parameter};}}) == {size}, "{name}");'
                )
        compiler = ["cc", "-fsyntax-only", f"-I{INCLUDE}", "-xc", "-"]
        subprocess.run(compiler, input="\n".join(checks), text=True, check=True)

    def test_every_variant_is_exported_and_found_by_its_version(self):
        rows = {(split(e)[0], int(v), split(e)[1]): e for e, v in exports("cuda")}
        self.assertEqual(set(rows), {key for key in prototypes() if key[1] <= DRIVER_VERSION})
        library = ctypes.CDLL("libcuda.so.1")

        def look_up(name, version, flags):
            found, status = ctypes.c_void_p(1), ctypes.c_int()
            arguments = (ctypes.byref(found), version, ctypes.c_uint64(flags), ctypes.byref(status))
            return library.cuGetProcAddress_v2(name.encode(), *arguments), status.value, found.value

        for (name, version, suffix), export in rows.items():
            address = ctypes.cast(library[export], ctypes.c_void_p).value
            self.assertEqual(look_up(name, version, 2 if suffix else 0), (0, 0, address), export)
        self.assertEqual(look_up("", 0, 0), (0, 1, None))
        self.assertEqual(look_up("cuMemAllocAsync", 11010, 0), (0, 2, None))
        self.assertEqual(look_up("cuInit", 2000, 2), look_up("cuInit", DRIVER_VERSION, 0))
        self.assertEqual(look_up("cuInit", DRIVER_VERSION + 10, 0)[0], 1)

    def test_driver_functions_have_the_parameters_of_the_header(self):
        ours, theirs = implemented("cuda"), prototypes()
        functions = [
            (export, ours[export], theirs[split(export)[0], int(version), ""])
            for export, version in exports("cuda")
            if export in ours
        ]
        self.assert_sizes("#include <cudaTypedefs.h>", functions)

    def test_nvml_functions_have_the_parameters_of_the_header(self):
        theirs = dict(re.findall(r"DECLDIR\s+(nvml\w+)\s*\((.*?)\)\s*;", header("nvml.h"), re.S))
        functions = [(name, sizes, theirs[name]) for name, sizes in implemented("nvml").items()]
        self.assert_sizes("#include <nvml.h>", functions)


class Figures(unittest.TestCase):
    def test_the_models_match_real_cards(self):
        script = """from pynvml import *
nvmlInit()
gpu = nvmlDeviceGetHandleByIndex(0)
memory = nvmlDeviceGetMemoryInfo(gpu, nvmlMemory_v2)
print(nvmlDeviceGetName(gpu), f"{nvmlDeviceGetPciInfo(gpu).pciDeviceId:X}",
    f"{memory.total >> 20} MiB", f"{memory.reserved >> 20} MiB",
    *(f"{nvmlDeviceGetMaxClockInfo(gpu, n)} MHz" for n in (NVML_CLOCK_SM, NVML_CLOCK_MEM)),
    f"{nvmlDeviceGetPowerManagementLimit(gpu) / 1000:.2f} W", sep="\\n")"""
        fields = (
            "product_name pci_device_id fb_memory_usage/total fb_memory_usage/reserved"
            " max_clocks/sm_clock max_clocks/mem_clock default_power_limit"
        )
        reports = Path(os.environ["RUNLIST_TEST_DATA"], "peers/nvidia-smi/hardware")
        environment = {key: value for key, value in os.environ.items() if key != "RUNLIST_DIR"}
        for model, report in {"h100": "h100", "a100-40gb": "a100", "t4": "t4"}.items():
            real = ElementTree.parse(reports / f"qx-{report}.xml")
            command = [os.environ["RUNLIST"], "softgpu", "--model", model, sys.executable, "-c"]
            ours = subprocess.check_output([*command, script], env=environment, text=True)
            self.assertEqual(ours.splitlines(), [real.findtext(f".//{f}") for f in fields.split()])
