//! One self-signed certificate, which the proxy and the provider both present and all trust.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

#[derive(Clone)]
pub struct Tls {
    pub certificate_file: PathBuf,
    pub key_file: PathBuf,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Tls {
    pub fn generate(folder: &Path) -> Result<Self> {
        let issued = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()])?;
        let (certificate_file, key_file) = (folder.join("tls.pem"), folder.join("tls.key"));
        fs::write(&certificate_file, issued.cert.pem())?;
        fs::write(&key_file, issued.signing_key.serialize_pem())?;

        let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
        let server = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key)?;
        let mut roots = RootCertStore::empty();
        roots.add(issued.cert.der().clone())?;
        let client = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let (acceptor, connector) = (Arc::new(server).into(), Arc::new(client).into());
        Ok(Self { certificate_file, key_file, acceptor, connector })
    }

    pub async fn accept(&self, socket: TcpStream) -> Result<Box<dyn Socket>> {
        Ok(Box::new(self.acceptor.accept(socket).await?))
    }

    pub async fn connect(&self, socket: TcpStream) -> Result<Box<dyn Socket>> {
        Ok(Box::new(self.connector.connect("localhost".try_into()?, socket).await?))
    }
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}
