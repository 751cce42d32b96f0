//! The files that the servers are given.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use workload::catalog;

use crate::tools;

pub const SMALL_FILE: usize = 2_000;
pub const LARGE_FILE: usize = 10_000_000;

pub fn folder() -> Result<PathBuf> {
    tools::folder("fixtures")
}

pub fn write() -> Result<()> {
    let (folder, identity) =
        (folder()?, rcgen::generate_simple_self_signed(["localhost".to_owned()])?);
    fs::write(folder.join("cert.pem"), identity.cert.pem())?;
    fs::write(folder.join("key.pem"), identity.signing_key.serialize_pem())?;
    fs::write(folder.join("small.css"), &catalog::TEXT.as_bytes()[..SMALL_FILE])?;
    fs::write(folder.join("script.js"), &*catalog::TEXT)?;
    fs::write(folder.join("large.bin"), vec![7; LARGE_FILE])?;
    crate::tokens::write_public_keys()?;
    // A deployed file is old. Lily trusts the times of none that has changed within two seconds.
    std::thread::sleep(std::time::Duration::from_secs(3));
    Ok(())
}
