//! The blocking HTTP client that fetches JWT keys and exports OTLP.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use lily::Result;
use lily::client::authorities;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, TlsConfig};
use ureq::typestate::AgentScope;

use crate::support::address::Host;

/// An HTTP client for `url`, which trusts the certificates in `ca_file`, or else the system's.
pub(crate) fn agent(
    url: &Uri,
    ca_file: Option<&Path>,
    timeout: Duration,
) -> Result<ConfigBuilder<AgentScope>> {
    let roots = authorities(ca_file)?;
    let tls = TlsConfig::builder()
        .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into())
        .unversioned_rustls_crypto_provider(
            Arc::new(rustls::crypto::aws_lc_rs::default_provider()),
        );
    let agent = ureq::Agent::config_builder().tls_config(tls.build()).timeout_global(Some(timeout));
    // A request for a loopback address must not leave the machine through a proxy or a redirect.
    Ok(if is_loopback(url) { agent.proxy(None).max_redirects(0) } else { agent })
}

pub(crate) fn is_loopback(url: &Uri) -> bool {
    Host::parse(url.host().unwrap_or_default()).is_loopback()
}
