use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use opentelemetry_http::{HttpClient, HttpError};

use crate::error::{Error, Result};
use crate::outbound;
use crate::settings::OtlpSettings;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A client that blocks, so that it works from the SDK's threads though every worker is stuck.
#[derive(Clone, Debug)]
pub(super) struct Sender {
    agent: ureq::Agent,
    /// So that an outage is logged once.
    is_failing: Arc<AtomicBool>,
}

impl Sender {
    pub(super) fn new(settings: &OtlpSettings) -> Result<Self> {
        let is_http = |url: &http::Uri| matches!(url.scheme_str(), Some("http" | "https"));
        let url = settings.endpoint.parse().ok().filter(is_http);
        let url = url.ok_or_else(|| {
            Error::internal("expected an `endpoint` such as \"http://localhost:4318\"")
        })?;
        let ca_file = (!settings.ca_file.is_empty()).then(|| Path::new(&settings.ca_file));
        let agent = outbound::http::agent(&url, ca_file, TIMEOUT)?.http_status_as_error(false);
        Ok(Self { agent: agent.build().into(), is_failing: Arc::default() })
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
            match failure {
                Some(error) => tracing::warn!(error, "cannot export to the OTLP collector"),
                None => tracing::info!("the OTLP collector answers again"),
            }
        }
        Ok(answer?)
    }
}
