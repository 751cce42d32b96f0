//! Reads PEM files and the certificates in them.

use std::path::Path;

use lily::{Error, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// The text of a PEM file, without the byte-order mark that some editors add.
///
/// # Errors
/// If it cannot be read. The error names the file.
pub fn read_pem(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Error::internal(format!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The certificates in `ca_file`, or else those that the system trusts.
///
/// # Errors
/// As for [`certificates`].
pub fn authorities(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    ca_file.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
}

/// The certificates in a PEM file.
///
/// # Errors
/// If it cannot be read, or holds none.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = PemObject::pem_slice_iter(read_pem(path)?.as_bytes()).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
        Error::internal(format!("{} holds no certificate in PEM form", path.display()))
    })
}
