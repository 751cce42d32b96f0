//! The HTTP client that posts OTLP batches to the collector, and logs when the export fails or recovers.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use lily::{Error, OtlpSettings, Result};
use opentelemetry_http::{HttpClient, HttpError};

use super::variables::{Signal, http_url, signal_url};
use crate::integrations::blocking_http;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A blocking client, so that it works from the SDK's threads even if every tokio worker is stuck. Traces and metrics
/// each have their own, since a collector may accept only one of them.
#[derive(Clone)]
pub(super) struct Sender {
    /// `"traces"` or `"metrics"`.
    pub(super) signal: &'static str,
    pub(super) url: String,
    agent: ureq::Agent,
    /// Whether the last export failed, so that an outage is logged only once.
    is_failing: Arc<AtomicBool>,
}

impl Sender {
    /// `None` if the export of `signal` (traces or metrics) is turned off, or has no HTTP endpoint.
    pub(super) fn new(
        signal: &'static str,
        settings: &OtlpSettings,
        variables: &Signal,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let url = match &variables.url {
            _ if !variables.is_on => return Ok(None),
            _ if !settings.endpoint.is_empty() => signal_url(&settings.endpoint, signal),
            Some(url) if !variables.is_grpc => url.clone(),
            Some(_) => {
                let warning = "OTEL_EXPORTER_OTLP_PROTOCOL asks for gRPC, which Lily does not speak; \
                    to export, use `http/protobuf` and the collector's HTTP port";
                if !warnings.iter().any(|earlier| earlier == warning) {
                    warnings.push(warning.to_owned());
                }
                return Ok(None);
            }
            None => return Ok(None),
        };
        let uri = http_url(&url).ok_or_else(|| {
            Error::internal("expected an `endpoint` such as \"http://localhost:4318\"")
        })?;
        let own_file = Some(&settings.ca_file).filter(|file| !file.is_empty());
        let ca_file = own_file.or(variables.ca_file.as_ref()).map(Path::new);
        let agent = blocking_http::agent(&uri, ca_file, variables.timeout.unwrap_or(TIMEOUT))?;
        let agent = agent.http_status_as_error(false).build().into();
        Ok(Some(Self { signal, url, agent, is_failing: Arc::default() }))
    }

    /// Whether the log already says that the export fails.
    pub(super) fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }

    fn post(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, ureq::Error> {
        let (head, body) = request.into_parts();
        let (head, mut body) =
            self.agent.run(http::Request::from_parts(head, &body[..]))?.into_parts();
        Ok(http::Response::from_parts(head, body.read_to_vec()?.into()))
    }
}

#[async_trait::async_trait]
impl HttpClient for Sender {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let answer = self.post(request);
        let failure = match &answer {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(response.status().to_string()),
            Err(error) => Some(error.to_string()),
        };
        if self.is_failing.swap(failure.is_some(), Ordering::Relaxed) != failure.is_some() {
            let signal = self.signal;
            match failure {
                Some(error) => {
                    tracing::warn!(error, "cannot export {signal} to the OTLP collector")
                }
                None => tracing::info!("the OTLP collector takes {signal} again"),
            }
        }
        Ok(answer?)
    }
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("signal", &self.signal).finish_non_exhaustive()
    }
}
