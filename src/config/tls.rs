//! Certificates and keys, read at load so that a bad one is a config error.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{RootCertStore, ServerConfig};

use super::error::Problem;
use super::file::TlsTable;
use super::sources::Sources;
use super::spanned::Spanned;

pub(super) fn listener(
    table: &TlsTable,
    sources: &mut Sources,
) -> Result<Arc<ServerConfig>, Problem> {
    let chain = certificates("cert_file", &table.cert_file, sources)?;
    let key = PrivateKeyDer::from_pem_slice(sources.file("key_file", &table.key_file)?.as_bytes())
        .map_err(|_| Problem::at(&table.key_file, "`key_file` holds no PEM private key"))?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(Problem::general)?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .map_err(|error| {
            Problem::at(&table.key_file, format!("the key does not fit the certificate: {error}"))
        })?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

pub(super) fn authorities(
    path: &Spanned<PathBuf>,
    sources: &mut Sources,
) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let certificates = certificates("ca_file", path, sources)?;
    match RootCertStore::empty().add_parsable_certificates(certificates.iter().cloned()) {
        (0, _) => Err(Problem::at(path, "`ca_file` holds no usable certificate")),
        _ => Ok(certificates),
    }
}

fn certificates(
    key: &str,
    path: &Spanned<PathBuf>,
    sources: &mut Sources,
) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let text = sources.file(key, path)?;
    let parsed = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    parsed
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| Problem::at(path, format!("`{key}` holds no PEM certificate")))
}
