use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, crypto};
use tokio_rustls::TlsAcceptor;

use crate::error::Mistakes;
use crate::settings::{Pem, Tls, TlsChoice};

pub(crate) fn acceptor(choice: &TlsChoice, mistakes: &mut Mistakes) -> Option<TlsAcceptor> {
    let config = match choice {
        TlsChoice::Disabled => return None,
        TlsChoice::Enabled(tls) => configure(tls),
        TlsChoice::Undecided => Err("TLS is the default, but there is no certificate\n\
             give one with `.tls(Tls::from_pem_files(..))`, or with `certificate` and `key` under `[tls]` in lily.toml\n\
             or serve plain HTTP with `.tls_disabled()`, or with `tls = false` in lily.toml"
            .to_owned()),
    };
    config.map(|config| Arc::new(config).into()).map_err(|message| mistakes.add(message)).ok()
}

fn configure(Tls { certificate, key }: &Tls) -> Result<ServerConfig, String> {
    let chain = read("certificate", certificate, |text| {
        let chain = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
        if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
    })?;
    let private_key = read("private key", key, PrivateKeyDer::from_pem_slice)?;
    // Named, so that it does not matter which providers the application's other crates turn on.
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
    Ok(config)
}

fn read<T>(
    what: &str,
    pem: &Pem,
    parse: impl FnOnce(&[u8]) -> Result<T, pem::Error>,
) -> Result<T, String> {
    let unreadable =
        |why: &dyn std::fmt::Display| format!("cannot read the TLS {what} {pem:?}: {why}");
    let bytes = pem.read().map_err(|error| unreadable(&error))?;
    let text = str::from_utf8(&bytes).map_err(|_| unreadable(&"it is not PEM text in UTF-8"))?;
    // The parser's own errors quote the text, which may be a key.
    parse(text.trim_start_matches('\u{feff}').as_bytes()).map_err(|error| match error {
        pem::Error::NoItemsFound => {
            unreadable(&format_args!("it holds no unencrypted {what} in PEM form"))
        }
        _ => unreadable(&"its PEM is damaged"),
    })
}
