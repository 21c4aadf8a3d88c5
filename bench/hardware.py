#!/usr/bin/env python3
"""The hardware suite. Run it from the bundle that `cargo xtask hardware` builds.

It uses the first OpenCL platform, which OCL_ICD_VENDORS can choose, and touches no setting of the
GPU. It exits with 1 if a check fails. The benchmark's figures are reported, not judged.
Arguments go to the benchmark.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import adopt_orphans, end_descendants

BUNDLE = Path(__file__).resolve().parent
RUNLIST, PUPPET, SCENARIOS = (str(BUNDLE / name) for name in ("runlist", "puppet", "scenarios"))
PATIENCE_SECONDS = 20
ALLOCATION_FAILURE = -4

Check = tuple[str, bool | None]
"""What was checked, and whether it passed. None if it could not be checked."""


class Puppet:
    """A tenant that takes orders a line at a time."""

    def __init__(self, *options: str) -> None:
        command = ["timeout", "300", RUNLIST, "run", *options, "--", PUPPET]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1)
        self.ask("open")

    def ask(self, *orders: str) -> list[int]:
        assert self.process.stdin
        assert self.process.stdout
        self.process.stdin.write("".join(f"{order}\n" for order in orders))
        return [int(self.process.stdout.readline()) for _ in orders]


def output_of(*command: str, folder: str | None = None) -> str:
    """What a command prints, and how it ends. With a folder, it has a daemon of its own."""
    env = {**os.environ, "RUNLIST_DIR": folder} if folder else None
    limited = ["timeout", "--signal=KILL", str(PATIENCE_SECONDS), *command]
    done = subprocess.run(limited, env=env, capture_output=True, text=True, check=False)
    return f"{done.stdout}{done.stderr}exit {done.returncode}".replace("\n", " ")


def use_the_tenants_loader() -> None:
    """`run` replaces a loader that has no layers, and two loaders can find different drivers."""
    report = [RUNLIST, "run", "--", "sh", "-c", 'printf %s "$LD_LIBRARY_PATH"']
    folders = subprocess.check_output(report, text=True).split(":")
    inherited = [each for each in os.environ.get("LD_LIBRARY_PATH", "").split(":") if each]
    loaders = [each for each in folders if each and Path(each, "libOpenCL.so.1").exists()]
    os.environ["LD_LIBRARY_PATH"] = ":".join(loaders[:1] + inherited)


def check_terms() -> Iterator[Check]:
    tenant = Puppet("--name", "job", "--memory", "1GiB")
    status = json.loads(subprocess.check_output([RUNLIST, "status", "--json"]))
    print("Devices:", ", ".join(device["name"] for device in status["devices"]))
    yield "the device reports the quota", tenant.ask("size", "largest") == [1024, 1024]
    answers = tenant.ask("buffer 512", "image 16", "svm 480", "buffer 32", "free-svm", "buffer 32")
    yield "the quota holds", answers == [0, 0, 0, ALLOCATION_FAILURE, 0, 0]

    subprocess.check_call([RUNLIST, "pause", "job"])
    tenant.ask("launch")
    time.sleep(0.5)
    yield "a pause holds a kernel", tenant.ask("launched?") == [0]
    subprocess.check_call([RUNLIST, "resume", "job"])
    yield "it runs correctly once resumed", tenant.ask("check") == [0]


def check_scenario(name: str, folder: str) -> Check:
    expected = output_of(SCENARIOS, name)
    if not expected.endswith("exit 0"):
        return f"{name} fails on the driver alone: {expected}", None
    runs = {
        "alone": output_of(RUNLIST, "run", SCENARIOS, name, folder=f"{folder}/{name}"),
        "capped": output_of(
            RUNLIST, "run", "--limit=60%", SCENARIOS, name, folder=f"{folder}/c{name}"
        ),
        "contended": output_of(RUNLIST, "run", SCENARIOS, name),
    }
    different = {position: output for position, output in runs.items() if output != expected}
    return f"{name} behaves as unscheduled {different or ''}".rstrip(), not different


def check_semantics(folder: str) -> Iterator[Check]:
    rival = Puppet("--name", "rival", "--limit", "50%")
    rival.ask("work")
    names = subprocess.check_output([SCENARIOS, "--list"], text=True).split()
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        yield from pool.map(lambda name: check_scenario(name, folder), names)
    yield "their rival's results were right", rival.ask("rest") == [0]


def main() -> int:
    adopt_orphans()
    failures = 0
    with tempfile.TemporaryDirectory(prefix="runlist-hardware-") as folder:
        os.environ["RUNLIST_DIR"] = f"{folder}/shared"
        try:
            use_the_tenants_loader()
            for checks in check_terms(), check_semantics(folder):
                for what, passed in checks:
                    verdict = {True: "ok", False: "FAILED", None: "SKIPPED"}[passed]
                    print(f"{verdict:7} {what}", flush=True)
                    failures += passed is False
        finally:
            end_descendants()
    benchmark = [sys.executable, str(BUNDLE / "colocate.py"), "--gpu", "--runlist", RUNLIST]
    failures += subprocess.call([*benchmark, "--clmix", str(BUNDLE / "clmix"), *sys.argv[1:]])
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
