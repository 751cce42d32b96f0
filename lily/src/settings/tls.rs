//! The server's TLS certificate and key, given as files or as PEM text.

use std::path::PathBuf;
use std::{fmt, fs, io};

/// The certificate chain and private key that the server presents, as PEM.
///
/// ```no_run
/// # use lily::prelude::*;
/// let builder = AppBuilder::new("0.0.0.0:8443").tls(Tls::from_pem_files("cert.pem", "key.pem"));
/// ```
#[derive(Clone, Debug)]
pub struct Tls {
    pub(crate) certificate: Pem,
    pub(crate) key: Pem,
}

impl Tls {
    /// Takes the paths of two files. `build()` reads them, and the app reloads them when they change. The chain starts
    /// with the server's own certificate.
    pub fn from_pem_files(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: Pem::File(certificate.into()), key: Pem::File(key.into()) }
    }

    /// Takes the PEM text of the chain and the key, as from a secret store.
    pub fn from_pem(certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self { certificate: Pem::Text(certificate.into()), key: Pem::Text(key.into()) }
    }
}

#[derive(Clone)]
pub(crate) enum Pem {
    File(PathBuf),
    Text(Vec<u8>),
}

impl Pem {
    pub(crate) fn read(&self) -> io::Result<Vec<u8>> {
        match self {
            Self::File(path) => fs::read(path),
            Self::Text(text) => Ok(text.clone()),
        }
    }
}

/// Says where the PEM is, and never what it holds.
impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) if path.to_string_lossy().contains("-----") => {
                f.write_str("given as PEM text where a file's name belongs")
            }
            Self::File(path) => write!(f, "`{}`", path.display()),
            Self::Text(_) => f.write_str("given in code"),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum TlsChoice {
    Undecided,
    Disabled,
    Enabled(Tls),
}
