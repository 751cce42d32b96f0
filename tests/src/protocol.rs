use std::sync::{Arc, LazyLock};

use lily::{AppBuilder, Tls};
use rcgen::{CertifiedKey, KeyPair};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

static IDENTITY: LazyLock<CertifiedKey<KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());

/// The PEM of a certificate for `localhost` that the clients here trust, and of its key.
pub fn certificate() -> (String, String) {
    (IDENTITY.cert.pem(), IDENTITY.signing_key.serialize_pem())
}

/// One way of talking to the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/1.1 in the clear.
    Http1,
    /// HTTP/2 in the clear, by prior knowledge.
    Http2,
    /// HTTP/1.1 over TLS.
    Http1Tls,
    /// HTTP/2 over TLS, by ALPN.
    Http2Tls,
}

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

impl Protocol {
    /// All four.
    pub const ALL: [Self; 4] = [Self::Http1, Self::Http2, Self::Http1Tls, Self::Http2Tls];
    /// HTTP/1.1, with and without TLS.
    pub const HTTP1: [Self; 2] = [Self::Http1, Self::Http1Tls];
    /// HTTP/2, with and without TLS.
    pub const HTTP2: [Self; 2] = [Self::Http2, Self::Http2Tls];

    /// Whether it is HTTP/2.
    pub fn is_http2(self) -> bool {
        Self::HTTP2.contains(&self)
    }

    /// Whether it is over TLS.
    pub fn is_tls(self) -> bool {
        matches!(self, Self::Http1Tls | Self::Http2Tls)
    }

    /// Makes the app speak it.
    pub fn configure(self, builder: AppBuilder) -> AppBuilder {
        let (certificate, key) = certificate();
        if self.is_tls() {
            builder.tls(Tls::from_pem(certificate, key))
        } else {
            builder.tls_disabled()
        }
    }

    pub(crate) async fn secure(self, stream: TcpStream) -> std::io::Result<Box<dyn Io>> {
        if !self.is_tls() {
            return Ok(Box::new(stream));
        }
        let mut roots = RootCertStore::empty();
        roots.add(IDENTITY.cert.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let mut config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols =
            vec![if self.is_http2() { b"h2".to_vec() } else { b"http/1.1".to_vec() }];
        let connector = TlsConnector::from(Arc::new(config));
        Ok(Box::new(connector.connect("localhost".try_into().unwrap(), stream).await?))
    }
}
