//! Calls the admin API of a running gateway.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt as _, LengthLimitError, Limited};
use hyper::body::Incoming;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;
use serde_json::Value;

use crate::cli::ConfigFile;
use crate::cli::serve::reachable;
use crate::config::{Address, Secret, clean_text};
use crate::runtime::clock;
use crate::server;
use crate::store::folder::StateFolder;
use crate::transport::client::{self, ClientError};

#[derive(clap::Args)]
pub struct Options {
    /// The admin port's URL [default: the config's `admin_listen`]. With FUSELINE_ADMIN_TOKEN set
    /// too, no config is needed
    #[arg(long, global = true, value_name = "URL", env = "FUSELINE_ADMIN_URL")]
    admin: Option<String>,
    /// PEM authorities to trust for an admin port with TLS, beside the system's
    #[arg(long, global = true, value_name = "PATH", env = "FUSELINE_ADMIN_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// Print the API's JSON
    #[arg(long, global = true)]
    pub json: bool,
}

pub struct Client {
    base: Uri,
    token: Secret,
    extra_roots: Vec<CertificateDer<'static>>,
}

impl Client {
    pub fn new(file: &ConfigFile, options: &Options) -> anyhow::Result<Self> {
        let from_env = std::env::var("FUSELINE_ADMIN_TOKEN").unwrap_or_default();
        let from_env =
            Some(from_env.trim()).filter(|it| !it.is_empty()).map(|it| Secret::new(it.into()));
        let (url, token) = match (options.admin.clone(), from_env) {
            (Some(url), Some(token)) => (url, token),
            (url, from_env) => {
                let config = file.load_existing()?;
                let generated = || StateFolder::open(&config.server.state_dir)?.admin_token();
                let scheme = if config.admin_tls.is_some() { "https" } else { "http" };
                let address = reachable(config.server.admin_listen);
                // Where people have tokens of their own, the audit log must name the right one.
                let own = from_env.filter(|_| config.has_named_tokens);
                (
                    url.unwrap_or(format!("{scheme}://{address}")),
                    own.or(config.admin_token.clone()).map_or_else(generated, Ok)?,
                )
            }
        };
        let url = url.trim().trim_end_matches('/');
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let base = format!("{url}/admin/v1")
            .parse()
            .context("--admin must be a URL, such as http://127.0.0.1:8801")?;
        let extra_roots = options.ca_file.as_ref().map(|path| {
            let text = clean_text(&std::fs::read(path)?).map_err(anyhow::Error::msg)?;
            let roots =
                CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>()?;
            ensure!(!roots.is_empty(), "it holds no PEM certificate");
            Ok(roots)
        });
        let extra_roots = extra_roots.transpose().context("cannot read --ca-file")?;
        Ok(Self { base, token, extra_roots: extra_roots.unwrap_or_default() })
    }

    pub fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.call(Method::GET, path, Bytes::new())
    }

    pub fn post(&self, path: &str, body: &Value) -> anyhow::Result<Value> {
        self.call(Method::POST, path, body.to_string().into())
    }

    /// Writes an answer to `file` as it comes, for as long as it keeps coming.
    pub fn download(
        &self,
        method: Method,
        path: &str,
        file: &mut impl Write,
    ) -> anyhow::Result<()> {
        let request = self.request(method, path, Bytes::new())?;
        server::runtime(Some(1))?.block_on(async {
            let client = self.client()?;
            let response = within(DOWNLOAD_TIMEOUT, send(&client, request)).await;
            let (head, mut body) = response.map_err(|cause| self.unreachable(&cause))?.into_parts();
            if !head.status.is_success() {
                return self.read(head.status, &within(TIMEOUT, collect(body)).await?).map(drop);
            }
            loop {
                let next = within(DOWNLOAD_TIMEOUT, async { Ok(body.frame().await.transpose()?) });
                let broken = "the gateway's answer broke off; its log may say why";
                let Some(frame) = next.await.context(broken)? else { return Ok(()) };
                file.write_all(&frame.into_data().unwrap_or_default())?;
            }
        })
    }

    fn call(&self, method: Method, path: &str, body: Bytes) -> anyhow::Result<Value> {
        let request = self.request(method, path, body)?;
        let exchange = async {
            let client = self.client()?;
            let (head, body) = send(&client, request).await?.into_parts();
            Ok((head.status, collect(body).await?))
        };
        let (status, body) = server::runtime(Some(1))?
            .block_on(within(TIMEOUT, exchange))
            .map_err(|cause| self.unreachable(&cause))?;
        self.read(status, &body)
    }

    fn request(&self, method: Method, path: &str, body: Bytes) -> http::Result<Request<Bytes>> {
        Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base.path()))
            .header(header::AUTHORIZATION, format!("Bearer {}", self.token.expose()))
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)
    }

    fn client(&self) -> anyhow::Result<client::Client> {
        let mut origin = self.base.clone().into_parts();
        origin.path_and_query = Some("/".parse()?);
        let origin = Uri::from_parts(origin)?;
        Ok(client::Client::new(&Address::Network { origin, extra_roots: self.extra_roots.clone() }))
    }

    fn read(&self, status: StatusCode, body: &[u8]) -> anyhow::Result<Value> {
        let answer: Value = serde_json::from_slice(body).unwrap_or_default();
        match answer["error"]["message"].as_str() {
            Some(message) => bail!("{message}"),
            None if status.is_success() && answer.is_object() => Ok(answer),
            None => {
                bail!(
                    "{} answered {status}, but is not a gateway's admin port; give that port's \
                     address with --admin",
                    self.base
                )
            }
        }
    }

    fn unreachable(&self, cause: &anyhow::Error) -> anyhow::Error {
        anyhow!(
            "cannot reach a gateway at {}: {cause:#}; start one with `fuseline serve`, or give \
             its admin address with --admin",
            self.base
        )
    }
}

async fn send(
    client: &client::Client,
    request: Request<Bytes>,
) -> anyhow::Result<Response<Incoming>> {
    match client.send(request).await {
        Ok(response) => Ok(response),
        Err(ClientError::Connect(cause)) => bail!(cause),
        Err(error) => bail!(error),
    }
}

async fn collect(body: Incoming) -> anyhow::Result<Bytes> {
    match Limited::new(body, MAX_ANSWER).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => bail!("its answer is too large"),
        Err(_) => bail!(ClientError::Broken),
    }
}

async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let outcome = clock::before(clock::now() + timeout, work).await;
    outcome.unwrap_or_else(|| Err(anyhow!("it did not answer in time")))
}

/// `text` as one segment of a path, or one value of a query.
pub fn escaped(text: &str) -> impl std::fmt::Display {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC)
}

const TIMEOUT: Duration = Duration::from_secs(30);
/// For each part of an answer. A backup may wait for another, and for a large ledger to be read.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(5);
const MAX_ANSWER: usize = 64 << 20;
