//! `runlist demo`: a service and three hogs as real processes, unscheduled and then scheduled.

mod workload;

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use runlist_daemon::Domain;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tabwriter::TabWriter;

pub(crate) use self::workload::Workload;
use self::workload::{Calibration, Outcome};
use crate::cli::Report;
use crate::ourselves;

const ALONE_MILLIS: u64 = 1500;
const SHARED_MILLIS: u64 = 3000;
const HOGS: [(&str, &str); 3] = [
    ("hog-1", "--class batch --weight 300"),
    ("hog-2", "--class batch"),
    ("hog-3", "--class batch --limit 10%"),
];

#[derive(Serialize)]
struct Results {
    device: String,
    commands: Vec<String>,
    alone: Round,
    unscheduled: Round,
    scheduled: Round,
}

#[derive(Serialize)]
struct Round {
    service_p50_ms: f64,
    service_p99_ms: f64,
    /// Each hog's work, as a percentage of what it does with the device to itself.
    hog_percent: Vec<f64>,
    total_percent: f64,
}

pub(crate) fn show(report: Report) -> Result<()> {
    let mut out: Box<dyn Write> =
        if report.json { Box::new(io::sink()) } else { Box::new(io::stdout()) };
    let calibration: Calibration =
        Process::start(&["internal", "workload", "calibrate"])?.finish()?;
    let kind =
        if calibration.is_gpu { "" } else { ", which is not a GPU (PoCL is kept to one core)" };
    writeln!(out, "Device: {}{kind}", calibration.device)?;
    writeln!(
        out,
        "A service asks for about 4 ms of work every 20 ms. Three hogs take all they can.\n"
    )?;

    let workload =
        |role, millis| format!("internal workload {role} {} {millis}", calibration.rounds);
    let (service, hog) = (workload("service", SHARED_MILLIS), workload("hog", SHARED_MILLIS));
    writeln!(out, "Running the service alone, then beside the hogs, unscheduled...")?;
    let alone = round(&calibration, &[workload("service", ALONE_MILLIS)])?;
    let unscheduled = round(&calibration, &[&service, &hog, &hog, &hog].map(String::clone))?;

    // Somebody else's daemon keeps the higher classes for root, and `normal` outranks the hogs too.
    let class = if Domain::for_client()?.is_foreign() { "normal" } else { "high" };
    let mut lines = vec![format!("run --name service --class {class} -- {RUNLIST} {service}")];
    lines.extend(HOGS.map(|(name, terms)| format!("run --name {name} {terms} -- {RUNLIST} {hog}")));
    let commands: Vec<_> = lines.iter().map(|line| format!("runlist {line}")).collect();
    writeln!(out, "Running them again, scheduled:\n\n    {}\n", commands.join(" &\n    "))?;
    let scheduled = round(&calibration, &lines)?;

    let results = Results { device: calibration.device, commands, alone, unscheduled, scheduled };
    if report.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&results)?)?;
    }
    Ok(write_table(&results, out)?)
}

fn write_table(
    Results { alone, unscheduled, scheduled, .. }: &Results,
    out: impl Write,
) -> io::Result<()> {
    let mut out = TabWriter::new(out).padding(3);
    writeln!(out, "\talone\tunscheduled\tscheduled")?;
    let mut latency = |label, of: fn(&Round) -> f64| {
        let cell = |round| format!("{:.1} ms ({:.2}x)", of(round), of(round) / of(alone));
        writeln!(
            out,
            "service {label}\t{:.1} ms\t{}\t{}",
            of(alone),
            cell(unscheduled),
            cell(scheduled)
        )
    };
    latency("p50", |round| round.service_p50_ms)?;
    latency("p99", |round| round.service_p99_ms)?;
    for (((name, terms), before), after) in
        HOGS.iter().zip(&unscheduled.hog_percent).zip(&scheduled.hog_percent)
    {
        writeln!(
            out,
            "{name}{}\t\t{before:.0}%\t{after:.0}%",
            terms.trim_start_matches("--class batch")
        )?;
    }
    let [alone, unscheduled, scheduled] =
        [alone, unscheduled, scheduled].map(|round| round.total_percent);
    writeln!(out, "device doing work\t{alone:.0}%\t{unscheduled:.0}%\t{scheduled:.0}%")?;
    out.flush()
}

/// Runs a service and any hogs together, from our own arguments for each.
fn round(calibration: &Calibration, lines: &[String]) -> Result<Round> {
    let start = |line: &String| Process::start(&line.split(' ').collect::<Vec<_>>());
    let mut processes = lines.iter().map(start).collect::<Result<Vec<_>>>()?;
    for process in &mut processes {
        process.read_line()?;
    }
    for process in &mut processes {
        drop(process.child.stdin.take());
    }
    let outcomes = processes.into_iter().map(Process::finish).collect::<Result<Vec<Outcome>>>()?;
    let percent =
        |outcome: &Outcome| 100.0 * outcome.kernels_per_second * calibration.hog_kernel_seconds;
    let (service, hogs) = outcomes.split_first().context("no service ran")?;
    let latencies = &service.batch_seconds;
    let percentile = |rank: usize| {
        latencies.get(latencies.len() * rank / 100).map_or(f64::NAN, |seconds| seconds * 1e3)
    };
    Ok(Round {
        service_p50_ms: percentile(50),
        service_p99_ms: percentile(99),
        hog_percent: hogs.iter().map(percent).collect(),
        total_percent: outcomes.iter().map(percent).sum(),
    })
}

/// Stands for this executable in a line of arguments.
const RUNLIST: &str = "runlist";

/// A child of ours, which is killed if we give up on it.
struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Process {
    fn start(arguments: &[&str]) -> Result<Self> {
        let executable = env::current_exe()?;
        let mut command: Command = ourselves()?;
        command.args(
            arguments
                .iter()
                .map(|&word| if word == RUNLIST { executable.as_os_str() } else { word.as_ref() }),
        );
        // Spread over the cores, PoCL's processes would hardly meet. On one they queue, as on a GPU.
        command.envs([
            ("POCL_MAX_PTHREAD_COUNT", "1"),
            ("POCL_CPU_MAX_CU_COUNT", "1"),
            ("POCL_AFFINITY", "1"),
        ]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("a process has no output")?);
        Ok(Self { child, output })
    }

    fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        // The process has already said why, on our stderr.
        ensure!(self.output.read_line(&mut line)? > 0, "the demo cannot go on");
        Ok(line)
    }

    fn finish<T: DeserializeOwned>(mut self) -> Result<T> {
        let line = self.read_line()?;
        self.child.wait()?;
        serde_json::from_str(&line)
            .with_context(|| format!("a process of the demo printed {line:?}"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
