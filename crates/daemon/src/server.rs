//! The control thread: requests in, replies out, and a task that waits on each tenant.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use runlist_policy::TenantId;
use runlist_protocol::{Envelope, MAX_REQUEST_BYTES, Reply, VERSION};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::Domain;
use crate::process::Process;
use crate::registry::Registry;

/// How long a daemon that was started on demand outlives its last tenant.
const IDLE_EXIT_DELAY: Duration = Duration::from_secs(3);
/// How long a client has to ask and to take the answer.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
/// Further connections are closed at once, and clients try again.
const MAX_CLIENTS_PER_USER: usize = 64;
/// For processes that we cannot be told about, and for errors that may pass.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

struct Server {
    registry: RefCell<Registry>,
    is_idle: watch::Sender<bool>,
}

pub(crate) fn run(
    domain: &Domain,
    registry: Registry,
    exit_when_idle: bool,
    on_ready: impl FnOnce(),
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let listener = domain.listen()?;
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        let server =
            Rc::new(Server { registry: RefCell::new(registry), is_idle: watch::Sender::new(true) });
        server.with_registry(|_| ());
        on_ready();
        tokio::select! {
            () = server.accept(listener) => {}
            () = server.stay_idle(), if exit_when_idle => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        domain.remove_socket();
        Ok(())
    })
}

impl Server {
    /// Uses the registry, then catches up with the tenants that came and went.
    fn with_registry<T>(self: &Rc<Self>, action: impl FnOnce(&mut Registry) -> T) -> T {
        let mut registry = self.registry.borrow_mut();
        let result = action(&mut registry);
        for id in registry.take_unfollowed() {
            spawn_local(Rc::clone(self).follow(id));
        }
        let is_idle = registry.is_empty();
        self.is_idle.send_if_modified(|was_idle| std::mem::replace(was_idle, is_idle) != is_idle);
        result
    }

    /// Ends once there has been no tenant for a while.
    async fn stay_idle(&self) {
        let mut is_idle = self.is_idle.subscribe();
        while is_idle.wait_for(|&is_idle| is_idle).await.is_ok()
            && timeout(IDLE_EXIT_DELAY, is_idle.changed()).await.is_ok()
        {}
    }

    async fn follow(self: Rc<Self>, id: TenantId) {
        while let Some(process) = self.with_registry(|registry| registry.follow(id)) {
            // Of tokio's wrappers for a descriptor, a pipe's is the safe one that fits.
            match process.exit_notice().map(pipe::Receiver::from_owned_fd_unchecked) {
                Some(Ok(notice)) => drop(notice.readable().await),
                _ => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    async fn accept(self: &Rc<Self>, listener: UnixListener) {
        let mut clients = HashMap::<u32, Rc<()>>::new();
        loop {
            let (stream, peer) = match listener
                .accept()
                .await
                .and_then(|(stream, _)| Ok((stream.peer_cred()?, stream)))
            {
                Ok((peer, stream)) => (stream, peer),
                Err(error) => {
                    warn!("cannot accept a client: {error}");
                    sleep(RETRY_INTERVAL).await;
                    continue;
                }
            };
            // Each of a user's clients holds a reference, and so does the table.
            let ticket = clients.entry(peer.uid()).or_default();
            if Rc::strong_count(ticket) <= MAX_CLIENTS_PER_USER {
                let (server, ticket) = (Rc::clone(self), Rc::clone(ticket));
                spawn_local(async move {
                    // A client that is slow, or has gone, has only itself to tell.
                    let _ =
                        timeout(CLIENT_TIMEOUT, server.serve(stream, peer.uid(), peer.pid())).await;
                    drop(ticket);
                });
            }
        }
    }

    async fn serve(
        self: &Rc<Self>,
        mut stream: UnixStream,
        uid: u32,
        pid: Option<i32>,
    ) -> Result<()> {
        let mut line = Vec::new();
        BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_until(b'\n', &mut line).await?;
        let reply = self
            .answer(&line, uid, pid)
            .unwrap_or_else(|error| Reply::Refused(format!("{error:#}")));
        let mut reply = serde_json::to_vec(&reply)?;
        reply.push(b'\n');
        Ok(stream.write_all(&reply).await?)
    }

    fn answer(self: &Rc<Self>, line: &[u8], uid: u32, pid: Option<i32>) -> Result<Reply> {
        const UNREADABLE: &str = "the daemon cannot read the request";
        ensure!(
            line.ends_with(b"\n"),
            "a request is one line of at most {MAX_REQUEST_BYTES} bytes"
        );
        let envelope: Envelope<serde_json::Value> =
            serde_json::from_slice(line).context(UNREADABLE)?;
        ensure!(
            envelope.version == VERSION,
            "the daemon speaks version {VERSION}, not {}; restart it from this release",
            envelope.version
        );
        let request = serde_json::from_value(envelope.request).context(UNREADABLE)?;
        let process =
            pid.and_then(Process::living).context("the daemon cannot see the calling process")?;
        self.with_registry(|registry| registry.handle(uid, process, request))
    }
}
