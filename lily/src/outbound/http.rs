use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, TlsConfig};
use ureq::typestate::AgentScope;

use super::pem::authorities;
use crate::error::Result;

/// An HTTP client that trusts the certificates in `ca_file`, or else the system's.
pub(crate) fn agent(
    ca_file: Option<&Path>,
    timeout: Duration,
) -> Result<ConfigBuilder<AgentScope>> {
    let roots = authorities(ca_file)?;
    let tls = TlsConfig::builder()
        .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into())
        .unversioned_rustls_crypto_provider(
            Arc::new(rustls::crypto::aws_lc_rs::default_provider()),
        );
    Ok(ureq::Agent::config_builder().tls_config(tls.build()).timeout_global(Some(timeout)))
}
