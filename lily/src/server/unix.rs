//! A listener on a Unix socket, which looks after the socket's file.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use tokio::net::{UnixSocket, UnixStream};

use super::listener::BACKLOG;
use super::wire::Socket;

pub(crate) struct UnixListener {
    pub(super) socket: tokio::net::UnixListener,
    pub(super) path: PathBuf,
    /// The file's device and inode, which tell it from one that a successor has put at the same path.
    identity: (u64, u64),
}

impl UnixListener {
    pub(super) async fn bind(path: &Path) -> io::Result<Self> {
        // A process that was killed leaves its socket behind. Nothing else at the path is ever removed.
        let existing = fs::symlink_metadata(path).ok().map(|file| file.file_type().is_socket());
        if existing == Some(false) {
            return Err(io::Error::new(
                ErrorKind::AlreadyExists,
                "a file that is no socket is in the way",
            ));
        }
        if existing.is_some()
            && UnixStream::connect(path)
                .await
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        {
            fs::remove_file(path)?;
        }
        let (socket, absolute) = (UnixSocket::new_stream()?, std::path::absolute(path)?);
        socket.bind(path)?;
        Ok(Self { socket: socket.listen(BACKLOG)?, identity: identity(path)?, path: absolute })
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

impl Drop for UnixListener {
    fn drop(&mut self) {
        if identity(&self.path).is_ok_and(|identity| identity == self.identity) {
            // A file that stays is removed at the next start.
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Socket for UnixStream {
    fn is_buffered(&self) -> bool {
        false
    }
}
