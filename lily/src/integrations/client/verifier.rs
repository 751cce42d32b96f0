//! Checks a server's certificate as database clients do.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme, SupportedProtocolVersion,
};

use super::pem;

/// Whether a certificate must be for the host that was asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Names {
    /// The certificate must name the host, unless it is a CA's from the `ca_file`, which could sign any name anyway.
    Checked,
    /// Any name will do. This is safe only with an authority of your own.
    Ignored,
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    /// The certificates of the `ca_file`.
    named: Vec<CertificateDer<'static>>,
    names: Names,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Begins the configuration of a client that trusts the certificates in `ca_file`, or else the system's. A
/// self-signed certificate can be its own `ca_file`.
///
/// # Errors
/// If `ca_file` holds no certificate, or there is no cipher for the `versions`.
pub fn tls(
    ca_file: Option<&Path>,
    names: Names,
    versions: &[&'static SupportedProtocolVersion],
) -> lily::Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let (provider, authorities) = (aws_lc_rs::default_provider(), pem::authorities(ca_file)?);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.iter().cloned());
    let named = if ca_file.is_some() { authorities } else { Vec::new() };
    let algorithms = provider.signature_verification_algorithms;
    Ok(ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(versions)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { roots, named, names, algorithms })))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, all) {
            // Accept a certificate that is itself in `ca_file`. `openssl req -x509` marks a certificate as a CA, which
            // rustls rejects for a server, though only after it has checked the dates. The name is not checked, since
            // whoever has the key of a trusted CA could sign any name.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.named.contains(certificate) => {}
            Err(error) => return Err(error),
            Ok(()) if self.names == Names::Checked => verify_server_name(&parsed, name)?,
            Ok(()) => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
