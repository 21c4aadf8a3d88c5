//! Messages over a socket that keeps their boundaries, each with at most one descriptor.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, slice};

use runlist_pages::socket_path;
use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const NAME: &str = "softgpu.sock";
const ONE_DESCRIPTOR: usize = rustix::cmsg_space!(ScmRights(1));

fn new() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

/// Listens in `folder`, in place of any earlier device. Like a GPU's device node, the socket is
/// open to everyone who can reach it.
pub fn listen(folder: &Path) -> io::Result<OwnedFd> {
    let socket = new()?;
    socket_path(folder, NAME, |path| {
        // If this fails for a reason that matters, so does the bind.
        let _ = fs::remove_file(path);
        net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o666))
    })?;
    net::listen(&socket, 4096)?;
    Ok(socket)
}

pub(crate) fn connect(folder: &Path) -> io::Result<OwnedFd> {
    let socket = new()?;
    socket_path(folder, NAME, |path| {
        let address = SocketAddrUnix::new(path)?;
        Ok(retry_on_intr(|| net::connect(&socket, &address))?)
    })?;
    Ok(socket)
}

/// Sends one message.
pub fn send(
    socket: impl AsFd,
    message: &impl Serialize,
    descriptor: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let bytes = serde_json::to_vec(message)?;
    let mut space = [MaybeUninit::uninit(); ONE_DESCRIPTOR];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if let Some(descriptor) = &descriptor {
        control.push(SendAncillaryMessage::ScmRights(slice::from_ref(descriptor)));
    }
    let data = [IoSlice::new(&bytes)];
    retry_on_intr(|| net::sendmsg(&socket, &data, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Receives one message. The other side having gone is an error.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Option<OwnedFd>)> {
    let measure = RecvFlags::PEEK | RecvFlags::TRUNC;
    let (_, length) = retry_on_intr(|| net::recv(&socket, &mut [0; 1], measure))?;
    if length == 0 {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let mut bytes = vec![0; length];
    let mut space = [MaybeUninit::uninit(); ONE_DESCRIPTOR];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut data = [IoSliceMut::new(&mut bytes)];
    retry_on_intr(|| net::recvmsg(&socket, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((serde_json::from_slice(&bytes)?, descriptor))
}
