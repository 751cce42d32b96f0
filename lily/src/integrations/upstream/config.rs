//! The settings of one upstream.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use headers::{Authorization, HeaderMapExt};
use http::{HeaderMap, HeaderName, HeaderValue};
use lily::{Error, Result, Secret, client};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

/// The table of an [`Upstream`](super::Upstream). Without a name of its own, that is `[upstream]`.
#[lily::config("upstream", library)]
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UpstreamConfig {
    /// What each call's path is added to. Its query goes with each call, and its user and password as `Basic`
    /// authentication.
    pub url: Secret,
    /// Headers for each call, such as a key. A `_` in a name stands for `-`, since a variable's name can hold no other.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// The most time for a call with all its attempts, if its signal leaves it more. The default is 30 s.
    #[serde(default = "timeout", deserialize_with = "client::timeout")]
    pub timeout: Duration,
    /// The timeout for opening a connection. The default is 5 s.
    #[serde(default = "client::connect_timeout", deserialize_with = "client::timeout")]
    pub connect_timeout: Duration,
    /// The most bytes in an answer's body. The default is 8 MiB.
    #[serde(default = "body_limit", deserialize_with = "client::size")]
    pub body_limit: usize,
    /// The most calls at once. More wait. The default is 256.
    #[serde(default = "max_in_flight")]
    pub max_in_flight: NonZeroUsize,
    /// How often a call that is safe to repeat may be sent again. The default is 2.
    #[serde(default = "retries")]
    pub retries: u8,
    /// Whether calls carry the time that remains, the trace and the request's id. The default is true.
    #[serde(default = "propagate")]
    pub propagate: bool,
    /// A PEM file with the certificate authorities to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The URL of a proxy to go through. Variables such as `HTTPS_PROXY` are not read.
    pub proxy: Option<Secret>,
}

impl UpstreamConfig {
    /// The default settings for the service at `url`.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            url: url.into(),
            headers: BTreeMap::new(),
            timeout: timeout(),
            connect_timeout: client::connect_timeout(),
            body_limit: body_limit(),
            max_in_flight: max_in_flight(),
            retries: retries(),
            propagate: propagate(),
            ca_file: None,
            proxy: None,
        }
    }

    pub(super) fn base_and_headers(&self) -> Result<(Url, HeaderMap)> {
        let url = Url::parse(self.url.expose().trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| {
            Error::internal("`url` must be such as \"https://billing.example.com/v1\"")
        })?;
        // A parser takes `user:12/34@host` for the host `user`, and would send the rest of the password there.
        if url.path().contains('@') && url.port().is_some() || url.fragment().is_some() {
            return Err(Error::internal(
                "`url` is ambiguous: write `@` as %40 and `#` as %23, and in a password `/` as %2F",
            ));
        }
        let mut headers = HeaderMap::new();
        if !url.username().is_empty() || url.password().is_some() {
            let [user, password] = [url.username(), url.password().unwrap_or_default()]
                .map(|it| percent_decode_str(it).decode_utf8_lossy());
            headers.typed_insert(Authorization::basic(&user, &password));
            let _ = (url.set_username(""), url.set_password(None));
        }
        for (name, value) in &self.headers {
            if name.to_ascii_lowercase().ends_with("_file") {
                return Err(Error::internal(format!(
                    "`headers.{name}` would send a file's path: put all headers in one JSON file that `…__HEADERS_FILE` \
                     names, or write `-file` if that is the header's name"
                )));
            }
            let header = HeaderName::try_from(name.replace('_', "-"))
                .ok()
                .zip(HeaderValue::try_from(value.expose().trim()).ok());
            let (name, value) = header
                .ok_or_else(|| Error::internal(format!("`headers.{name}` is no valid header")))?;
            headers.insert(name, value);
        }
        headers.values_mut().for_each(|value| value.set_sensitive(true));
        Ok((url, headers))
    }
}

const fn timeout() -> Duration {
    Duration::from_secs(30)
}

const fn body_limit() -> usize {
    8 << 20
}

const fn max_in_flight() -> NonZeroUsize {
    NonZeroUsize::new(256).unwrap()
}

const fn retries() -> u8 {
    2
}

const fn propagate() -> bool {
    true
}
