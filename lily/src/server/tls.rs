//! Loads the TLS certificate and key, and reloads them when their files change.
//!
//! Lock order: `tried`, then `current`. A handshake takes only `current`, for as long as it takes to clone the
//! acceptor.

use std::fmt::Display;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, crypto};
use tokio_rustls::TlsAcceptor;

use crate::error::Mistakes;
use crate::settings::{Pem, Tls, TlsChoice};
use crate::support::sync::lock;

/// The certificate in use, which is reloaded when its files change.
pub(crate) struct Certificate {
    source: Tls,
    current: RwLock<TlsAcceptor>,
    /// What the files held when they were last tried, so that each change is tried and logged once.
    tried: Mutex<Result<Texts, String>>,
}

/// The PEM of the chain, and of the key.
type Texts = (Vec<u8>, Vec<u8>);

impl Certificate {
    pub(crate) fn load(choice: &TlsChoice, mistakes: &mut Mistakes) -> Option<Arc<Self>> {
        let loaded = match choice {
            TlsChoice::Disabled => return None,
            TlsChoice::Enabled(source) => read(source).and_then(|texts| {
                let current = RwLock::new(configure(source, &texts)?);
                Ok(Self { source: source.clone(), current, tried: Mutex::new(Ok(texts)) })
            }),
            TlsChoice::Undecided => Err("TLS is the default, but there is no certificate\n\
                 give one with `.tls(Tls::from_pem_files(..))`, or with `certificate` and `key` under `[tls]` in lily.toml\n\
                 or serve plain HTTP with `.tls_disabled()`, or with `tls = false` in lily.toml"
                .to_owned()),
        };
        loaded.map(Arc::new).map_err(|message| mistakes.add(message)).ok()
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Reads the files again after each `interval`, and never returns. It compares their contents, because modification
    /// times are unreliable for files that are swapped through a symlink.
    pub(super) async fn follow(self: Arc<Self>, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            let certificate = Arc::clone(&self);
            let _ = tokio::task::spawn_blocking(move || certificate.reload()).await;
        }
    }

    fn reload(&self) {
        let (texts, mut tried) = (read(&self.source), lock(&self.tried));
        if *tried == texts {
            return;
        }
        match texts.clone().and_then(|texts| configure(&self.source, &texts)) {
            Ok(acceptor) => {
                *self.current.write().unwrap_or_else(PoisonError::into_inner) = acceptor;
                tracing::info!("the TLS certificate {:?} was reloaded", self.source.certificate);
            }
            Err(error) => tracing::error!(error, "the old TLS certificate stays in use"),
        }
        *tried = texts;
    }
}

fn read(Tls { certificate, key }: &Tls) -> Result<Texts, String> {
    let read = |what, pem: &Pem| pem.read().map_err(|error| unreadable(what, pem, &error));
    Ok((read("certificate", certificate)?, read("private key", key)?))
}

fn unreadable(what: &str, pem: &Pem, why: &dyn Display) -> String {
    format!("cannot read the TLS {what} {pem:?}: {why}")
}

fn configure(Tls { certificate, key }: &Tls, texts: &Texts) -> Result<TlsAcceptor, String> {
    let chain = parse("certificate", certificate, &texts.0, |text| {
        let chain = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
        if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
    })?;
    let private_key = parse("private key", key, &texts.1, PrivateKeyDer::from_pem_slice)?;
    // Name the crypto provider, so that it does not matter which providers the application's other crates enable.
    let mut config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key))
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                format!("the TLS private key {key:?} does not belong to the first certificate of {certificate:?}")
            }
            error => format!("the TLS certificate {certificate:?} and key {key:?} cannot be used: {error}"),
        })?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

fn parse<T>(
    what: &str,
    pem: &Pem,
    bytes: &[u8],
    parse: impl FnOnce(&[u8]) -> Result<T, pem::Error>,
) -> Result<T, String> {
    let unreadable = |why: &dyn Display| unreadable(what, pem, why);
    let text = str::from_utf8(bytes).map_err(|_| unreadable(&"it is not PEM text in UTF-8"))?;
    // Do not pass on the parser's own errors: they quote the text, which may be a private key.
    parse(text.trim_start_matches('\u{feff}').as_bytes()).map_err(|error| match error {
        pem::Error::NoItemsFound => {
            unreadable(&format_args!("it holds no unencrypted {what} in PEM form"))
        }
        _ => unreadable(&"its PEM is damaged"),
    })
}
