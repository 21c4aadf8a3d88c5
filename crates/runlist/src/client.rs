//! Talks to the daemon, and starts one when it is needed.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use runlist_daemon::Domain;
use runlist_protocol::{Envelope, Reply, Request, VERSION};

use crate::daemon;

/// How long to wait for a daemon that is there but does not answer.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(5);

/// Sends a change to a tenant. If the daemon has died under its tenants, a new one takes over.
pub(crate) fn change(request: &Request) -> Result<()> {
    let domain = Domain::for_client()?;
    let reply = ask(&domain, request, domain.has_tenants())?;
    reply.map(drop).with_context(|| {
        format!("no daemon is running in {}, so there are no tenants", domain.folder().display())
    })
}

/// The daemon's reply, unless it refused or there is no daemon.
pub(crate) fn ask(domain: &Domain, request: &Request, may_start: bool) -> Result<Option<Reply>> {
    let mut line = serde_json::to_vec(&Envelope { version: VERSION, request })?;
    line.push(b'\n');
    let mut first_failure = None;
    loop {
        let stream = match connect(domain)? {
            Some(stream) => stream,
            None if may_start => start(domain)?,
            None => return Ok(None),
        };
        match exchange(&stream, &line) {
            Ok(reply) => {
                return match serde_json::from_slice(&reply)
                    .context("cannot read the daemon's reply")?
                {
                    Reply::Refused(reason) => bail!(reason),
                    reply => Ok(Some(reply)),
                };
            }
            // The daemon was exiting, or busy. Every request is safe to repeat.
            Err(error)
                if error.kind() != ErrorKind::WouldBlock
                    && first_failure.get_or_insert_with(Instant::now).elapsed() < PATIENCE =>
            {
                thread::sleep(RETRY_DELAY);
            }
            Err(_) => bail!(
                "the daemon in {} did not answer within {PATIENCE:?}",
                domain.folder().display()
            ),
        }
    }
}

fn connect(domain: &Domain) -> Result<Option<UnixStream>> {
    match domain.connect() {
        Ok(stream) => Ok(Some(stream)),
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            Ok(None)
        }
        Err(error) => Err(error)
            .with_context(|| format!("cannot reach the daemon in {}", domain.folder().display())),
    }
}

fn start(domain: &Domain) -> Result<UnixStream> {
    let _only_starter = domain.lock_for_starting()?;
    if let Some(stream) = connect(domain)? {
        return Ok(stream);
    }
    let started = daemon::start_on_demand(domain);
    // Ours fails if one in the foreground got there first, and that one will do.
    match connect(domain)? {
        Some(stream) => Ok(stream),
        None => {
            started.and_then(|()| bail!("the daemon exited; see {}", domain.log_file().display()))
        }
    }
}

fn exchange(mut stream: &UnixStream, request: &[u8]) -> std::io::Result<Vec<u8>> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.write_all(request)?;
    let mut reply = Vec::new();
    BufReader::new(stream).read_until(b'\n', &mut reply)?;
    if reply.ends_with(b"\n") { Ok(reply) } else { Err(ErrorKind::UnexpectedEof.into()) }
}
