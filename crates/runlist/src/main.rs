//! The `runlist` command. It parses, calls and prints.

mod cli;
mod client;
mod daemon;
mod demo;
mod devices;
mod run;
mod shims;
mod softgpu;
mod stand_ins;
mod status;

use std::env;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
use runlist_protocol::Request;

use crate::cli::{Cli, Internal};

const USAGE_ERROR: u8 = 2;

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage_error(&error),
    };
    let result = match cli {
        Cli::Run(arguments) => return run::run(arguments),
        Cli::Softgpu(arguments) => return run::become_command(softgpu::prepare(arguments)),
        Cli::Set { name, terms } => client::change(&Request::Set(name, terms.into())),
        Cli::Pause { name } => client::change(&Request::Pause(name)),
        Cli::Resume { name } => client::change(&Request::Resume(name)),
        Cli::Status(report) => status::show(report),
        Cli::Devices(report) => devices::show(report),
        Cli::Demo(report) => demo::show(report),
        Cli::Daemon(arguments) => daemon::serve(arguments),
        Cli::Internal(Internal::Probe) => runlist_devices::print_inventory(),
        Cli::Internal(Internal::Softgpu { config, remove }) => softgpu::serve(&config, remove),
        Cli::Internal(Internal::Workload(workload)) => workload.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            complain(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn usage_error(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    // The first paragraph is the cause, and the rest is about `--help`.
    let text = error.to_string();
    let cause = ["\n\n  tip: to pass", "\n\nUsage:", "\n\nFor more"]
        .iter()
        .fold(&*text, |text, end| text.split(end).next().unwrap_or(text));
    complain(cause.trim_start_matches("error: ").replace("\n\n  tip:", ";").replace("\n  ", " "));
    let is_run = env::args_os().nth(1).is_some_and(|verb| verb == "run" || verb == "softgpu");
    if is_run { run::CANNOT_START } else { USAGE_ERROR }.into()
}

/// Prints one line to stderr, whatever text of the user's it quotes.
fn complain(message: impl Display) {
    let mut line = String::from("runlist: ");
    for character in message.to_string().chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line.push('\n');
    // There is nowhere else to say it.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Another process of this program.
fn ourselves() -> Result<Command> {
    Ok(Command::new(env::current_exe().context("cannot find the runlist executable")?))
}
