"""Starts clmix processes together, checks their results, and leaves nothing running."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import ClassVar

PR_SET_CHILD_SUBREAPER = 36
PATIENCE_SECONDS = 90


class Failure(Exception):
    """The benchmark could not run, or a program computed the wrong thing."""


@dataclass(frozen=True)
class Job:
    """One clmix process and its terms. A victim asks every 20 ms."""

    mode: str
    iters: int
    depth: int
    priority: str = "normal"
    weight: int = 100
    limit: int = 100


@dataclass(frozen=True)
class Report:
    """What a job did. A victim has no `seconds`, and a hog no latencies."""

    work: int
    seconds: float
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Launcher:
    """What to put in front of a program to have it scheduled."""

    UNSCHEDULED: ClassVar[Launcher]

    name: str
    prefix: list[str]

    def words(self, job: Job, name: str) -> list[str]:
        terms = {"name": name, "class": job.priority, "weight": job.weight, "limit": job.limit}
        words = self.prefix
        for term, value in terms.items():
            words = [word.replace(f"{{{term}}}", str(value)) for word in words]
        return words


Launcher.UNSCHEDULED = Launcher("unscheduled", [])


class Harness:
    def __init__(self, folder: Path, clmix: str | None) -> None:
        self.folder, self.clmix = folder, clmix or str(folder / "clmix")
        self.device: str | None = None
        self.checksums: dict[tuple[int, int], str] = {}
        source = Path(__file__).with_name("clmix.c")
        if not clmix and subprocess.call(["cc", "-O2", source, "-o", self.clmix, "-lOpenCL"]):
            raise Failure("cannot compile clmix.c; it needs cc and the OpenCL headers")

    def environment(self) -> dict[str, str]:
        """For one run, with a daemon of its own."""
        return {
            **os.environ,
            "CLMIX_SYNC": "1",
            "POCL_AFFINITY": "1",
            "POCL_CACHE_DIR": str(self.folder / "cache"),
            "POCL_MAX_PTHREAD_COUNT": "1",
            "RUNLIST_DIR": tempfile.mkdtemp(dir=self.folder),
        }

    def run(
        self, jobs: list[Job], seconds: float, launcher: Launcher = Launcher.UNSCHEDULED
    ) -> list[Report]:
        env, pipe = self.environment(), subprocess.PIPE
        signal.alarm(PATIENCE_SECONDS + round(seconds))
        try:
            processes = []
            for index, job in enumerate(jobs):
                period = ["20"] if job.mode == "victim" else []
                command = launcher.words(job, f"{job.mode}{index}")
                command += [self.clmix, job.mode, str(job.iters), str(job.depth), *period]
                command += [str(seconds)]
                processes.append(subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe))
            for process in processes:
                device = read_line(process, b"ready on ").decode().removeprefix("ready on ").strip()
                self.device = self.device or device
                if device != self.device:
                    raise Failure(f"{process.args!r} runs on {device}, and others on {self.device}")
            start = time.monotonic() + 0.02
            for process in processes:
                assert process.stdin
                process.stdin.write(f"{start}\n".encode())
                process.stdin.close()
            return [self.report(job, each) for job, each in zip(jobs, processes, strict=True)]
        finally:
            signal.alarm(0)
            end_descendants()

    def report(self, job: Job, process: subprocess.Popen[bytes]) -> Report:
        line = json.loads(read_line(process, b'{"mode"'))
        if status := process.wait():
            raise Failure(f"{process.args!r} exited with status {status}")
        expected = self.checksums.setdefault((job.iters, job.depth), line["checksum"])
        if line.get("bad_batches") or line["checksum"] != expected:
            raise Failure(f"{process.args!r}: wrong checksum, expected {expected}: {line}")
        kernels = line.get("kernels") or line["requests"] * job.depth
        latencies = line.get("p50_ms", 0), line.get("p99_ms", 0)
        return Report(job.iters * kernels, line.get("seconds", 0), *latencies)


def read_line(process: subprocess.Popen[bytes], start: bytes) -> bytes:
    """The next line that begins with `start`. A peer may print lines of its own."""
    for line in process.stdout or ():
        if line.startswith(start):
            return line
    raise Failure(f"{process.args!r} exited with status {process.wait()}")


def children() -> set[int]:
    found = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.add(int(stat.parent.name))
    return found


INHERITED_CHILDREN = children()


def adopt_orphans() -> None:
    """Makes detached daemons our children, and makes signals unwind so that they are ended."""

    def give_up(number: int, _: FrameType | None) -> None:
        if number == signal.SIGALRM:
            raise Failure(f"a run was {PATIENCE_SECONDS} s late")
        sys.exit(128 + number)

    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise Failure("cannot become a subreaper")
    for number in signal.SIGALRM, signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, give_up)


def end_descendants() -> None:
    """Kills what we started, and only that."""
    while ours := children() - INHERITED_CHILDREN:
        for pid in ours:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
