#!/usr/bin/env python3
"""OpenCL programs sharing one device: unscheduled, under runlist, and under any peers.

Each round runs them all back to back, and a figure is the median over the rounds. Unless --gpu is
given, every PoCL worker runs on CPU 0, which is the "device", and everything else on CPU 1.
The exit status says whether it ran, not whether targets were met.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median

from harness import Failure, Harness, Job, Launcher, Report, adopt_orphans, end_descendants

Figures = dict[str, float]
"""One launcher's figures from one round."""

Round = dict[str, Figures]
"""By launcher."""


class Bench:
    """The cases. Each method runs one round of one."""

    def __init__(self, harness: Harness, runlist: str, peers: list[Launcher]) -> None:
        self.harness, self.runlist = harness, runlist
        terms = "--name {name} --class {class} --weight {weight} --limit {limit}% --"
        ours = Launcher("runlist", [runlist, "run", *terms.split()])
        # Unscheduled goes first, so it sets the checksums that the others must match.
        self.launchers = [Launcher.UNSCHEDULED, ours, *peers]
        harness.run([Job("hog", 1, 1)], 0.01)  # fills the kernel cache
        self.iters = self.calibrate(500, 900e-6, gain=1)
        # Length is not linear in the work down here, so the steps are damped.
        self.short_iters = self.calibrate(self.iters // 25, 20e-6, gain=0.7)

    def calibrate(self, iters: int, kernel_seconds: float, gain: float) -> int:
        for _ in range(3):
            runs = (self.harness.run([Job("hog", iters, 64)], 0.1) for _ in range(2))
            rate = max(report.work / iters / report.seconds for (report,) in runs)
            iters = max(2, round(iters * (rate * kernel_seconds) ** gain))
        return iters

    def compare(
        self, jobs: list[Job], seconds: float, figures: Callable[[list[Report]], Figures]
    ) -> Round:
        """Runs the jobs under each launcher. Throughput is over that of the unscheduled run."""
        runs = {each.name: self.harness.run(jobs, seconds, each) for each in self.launchers}
        base = throughput(runs[Launcher.UNSCHEDULED.name])
        return {
            name: {**figures(reports), "throughput": throughput(reports) / base}
            for name, reports in runs.items()
        }

    def latency(self, hogs: int) -> Round:
        service = Job("victim", self.iters // 2, 8, priority="high")
        (solo,) = self.harness.run([service], 1.5)
        jobs = [service] + [Job("hog", self.iters, 64, priority="batch")] * hogs
        return self.compare(
            jobs,
            2.5,
            lambda reports: {
                "p50_over_solo": reports[0].p50_ms / solo.p50_ms,
                "p99_over_solo": reports[0].p99_ms / solo.p99_ms,
            },
        )

    def share(self, longer: int) -> Round:
        rival = Job("hog", self.iters * longer, 40 // longer, weight=25)
        jobs = [Job("hog", self.iters, 40, weight=75), rival]
        return self.compare(jobs, 3, lambda both: {"share": rates(both)[0] / sum(rates(both))})

    def alone(self, iters: int, seconds: float, limit: int = 100) -> Round:
        return self.compare([Job("hog", iters, 64, limit=limit)], seconds, lambda _: {})

    def crowd(self) -> Round:
        jobs = [Job("hog", self.iters, 16)] * 16
        return self.compare(jobs, 3, lambda reports: {"jain": jain(rates(reports))})

    def footprint(self) -> Round:
        """What `run` adds to start-up, and what the daemon costs while its one tenant is idle."""
        env = self.harness.environment()

        def milliseconds(*command: str) -> float:
            began = time.perf_counter()
            subprocess.run(command, env=env, check=True)
            return (time.perf_counter() - began) * 1e3

        try:
            command = [self.runlist, "run", "--", self.harness.clmix, "hog", "1", "1", "1"]
            pipe = subprocess.PIPE
            tenant = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe)
            assert tenant.stdout
            tenant.stdout.readline()
            added = median(
                milliseconds(self.runlist, "run", "--", "true") - milliseconds("true")
                for _ in range(30)
            )
            status = subprocess.check_output([self.runlist, "status", "--json"], env=env)
            daemon = Path("/proc", str(json.loads(status)["daemon"]["pid"]))
            time.sleep(0.3)
            before = cpu_nanoseconds(daemon)
            time.sleep(2)
            resident_pages = int((daemon / "statm").read_text().split()[1])
            figures = {
                "start_up_added_ms": added,
                "idle_cpu_us_per_s": (cpu_nanoseconds(daemon) - before) / 2e3,
                "resident_mb": resident_pages * os.sysconf("SC_PAGE_SIZE") / 1e6,
            }
            return {"runlist": figures}
        finally:
            end_descendants()


CASES: dict[str, tuple[int, Callable[[Bench], Round]]] = {
    "latency1": (9, lambda bench: bench.latency(1)),
    "latency3": (9, lambda bench: bench.latency(3)),
    "share": (5, lambda bench: bench.share(1)),
    "share-unequal": (5, lambda bench: bench.share(10)),
    "limit": (5, lambda bench: bench.alone(bench.iters, 2.5, limit=30)),
    "alone": (31, lambda bench: bench.alone(bench.iters, 0.12)),
    "alone-short": (31, lambda bench: bench.alone(bench.short_iters, 0.12)),
    "crowd": (5, Bench.crowd),
    "footprint": (3, Bench.footprint),
}
"""The default number of rounds, and one round."""


def throughput(reports: list[Report]) -> float:
    """Kernel iterations per second, of all processes together."""
    return sum(report.work for report in reports) / max(report.seconds for report in reports)


def rates(hogs: list[Report]) -> list[float]:
    """From 0.9 to 9 ms a kernel's length tracks its work within about 2%."""
    return [hog.work / hog.seconds for hog in hogs]


def jain(values: list[float]) -> float:
    return sum(values) ** 2 / (len(values) * sum(value * value for value in values))


def cpu_nanoseconds(process: Path) -> int:
    return sum(int(stat.read_text().split()[0]) for stat in process.glob("task/*/schedstat"))


def others_cpu_seconds() -> float:
    ticks = [int(count) for count in Path("/proc/stat").read_text().split()[1:9]]
    return (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def measure(bench: Bench, one_round: Callable[[Bench], Round]) -> Round:
    """Adds the cores that unrelated work took meanwhile. Distrust a round above about 0.1."""
    before, began = others_cpu_seconds(), time.monotonic()
    figures = one_round(bench)
    load = max(0, others_cpu_seconds() - before) / (time.monotonic() - began)
    return {**figures, "machine": {"other_load_cores": load}}


def summarise(case: str, rounds: list[Round], as_json: bool) -> Iterable[str]:
    for launcher, figures in rounds[0].items():
        for figure in figures:
            values = [round(each[launcher][figure], 4) for each in rounds]
            if as_json:
                row = {"case": case, "launcher": launcher, "figure": figure}
                yield json.dumps({**row, "median": median(values), "rounds": values})
            elif (launcher, figure) != (Launcher.UNSCHEDULED.name, "throughput"):
                spread = f"({min(values):.3f} to {max(values):.3f})"
                yield f"{case:14} {launcher:12} {figure:18} {median(values):6.3f}  {spread}"


def peer(text: str) -> Launcher:
    name, _, prefix = text.partition("=")
    if not name or not prefix or name in ("runlist", "machine", Launcher.UNSCHEDULED.name):
        raise argparse.ArgumentTypeError("expected NAME=PREFIX, with a name of the peer's own")
    return Launcher(name, shlex.split(prefix))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runlist", default="runlist", metavar="PATH", help="the executable")
    parser.add_argument(
        "--peer",
        type=peer,
        action="append",
        default=[],
        metavar="NAME=PREFIX",
        help="also run each program behind this prefix, with {name}, {class}, {weight} and {limit} "
        "(in percent) filled in; whatever it leaves running is killed after each run",
    )
    parser.add_argument("--gpu", action="store_true", help="the device is not a CPU: pin nothing")
    parser.add_argument("--clmix", metavar="PATH", help="a built clmix.c, instead of compiling it")
    parser.add_argument(
        "--rounds", type=int, metavar="N", help="default: 31 for alone, else 3 to 9"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per figure")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {', '.join(CASES)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown case: {', '.join(sorted(unknown))}")
    if not shutil.which(arguments.runlist):
        parser.error(f"{arguments.runlist} is not an executable")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if not arguments.gpu:
        if not {0, 1} <= os.sched_getaffinity(0):
            raise Failure("CPUs 0 and 1 must both be available")
        os.sched_setaffinity(0, {1})
    adopt_orphans()
    with tempfile.TemporaryDirectory(prefix="colocate-") as folder:
        bench = Bench(Harness(Path(folder), arguments.clmix), arguments.runlist, arguments.peer)
        print(f"Device: {bench.harness.device}", file=sys.stderr, flush=True)
        for case in arguments.cases or CASES:
            count, one_round = CASES[case]
            rounds = [measure(bench, one_round) for _ in range(arguments.rounds or count)]
            print(*summarise(case, rounds, arguments.json), sep="\n", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"colocate: {error}")
