//! The proxies under test, each started afresh for one measurement.

use std::env::consts::ARCH;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use tempfile::TempDir;

use crate::bedrock;
use crate::build::Build;
use crate::envelopes::Envelopes;
use crate::gateway::{self, Admin};
use crate::process::{Process, listening_address};
use crate::rivals::Rival;
use crate::tls::Tls;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Nginx,
    Fuseline(&'static Build),
    Rival(Rival),
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nginx => "nginx",
            Self::Fuseline(build) => &build.name,
            Self::Rival(rival) => rival.name(),
        }
    }

    pub fn is_fuseline(self) -> bool {
        matches!(self, Self::Fuseline(_))
    }

    /// Whether nginx or a rival is called this.
    pub fn is_other_name(name: &str) -> bool {
        name == Self::Nginx.name() || Rival::value_variants().iter().any(|it| it.name() == name)
    }
}

/// How a measurement's proxy departs from the usual one.
#[derive(Clone, Copy, Default)]
pub struct Setup<'a> {
    /// On both sides.
    pub tls: Option<&'a Tls>,
    /// For nginx, which allocates for all of its sockets when it starts.
    pub streams: Option<usize>,
    /// For Fuseline: this many workers on both cores, rather than one on a core of its own.
    pub workers: Option<usize>,
    /// For Fuseline: the target is Bedrock.
    pub bedrock: bool,
    /// For Fuseline: more tables for its config.
    pub tables: &'a str,
    /// For Fuseline: how many days its clock is put back, with libfaketime.
    pub days_ago: u32,
    /// For Fuseline: a command that runs it in the same process.
    pub launcher: &'a [OsString],
}

pub struct Proxy {
    pub address: SocketAddr,
    pub process: Process,
    /// Only Fuseline has one.
    pub admin: Option<Admin>,
    /// From exec until `/readyz` said so, or for the others until the port was open.
    pub time_to_ready: Duration,
    kind: Kind,
    folder: TempDir,
}

impl Proxy {
    pub fn admin(&self) -> Result<&Admin> {
        self.admin.as_ref().context("only Fuseline has an admin port")
    }
}

/// What all measurements share.
pub struct Rig {
    pub envelopes: Envelopes,
    pub tls: Tls,
    pub rivals: PathBuf,
    own_core: String,
    both_cores: String,
    keys: TempDir,
}

impl Rig {
    /// `binary` makes the key that signs the envelopes.
    pub fn new(binary: &Path, rivals: PathBuf, proxy_core: u32, load_core: u32) -> Result<Self> {
        let keys = TempDir::new()?;
        Ok(Self {
            envelopes: Envelopes::mint(binary, keys.path(), Some(MAX_USD))?,
            tls: Tls::generate(keys.path())?,
            rivals: path::absolute(rivals)?,
            own_core: proxy_core.to_string(),
            both_cores: format!("{proxy_core},{load_core}"),
            keys,
        })
    }

    /// A proxy that tries `targets` in order.
    pub async fn start(
        &self,
        kind: Kind,
        targets: &[SocketAddr],
        setup: Setup<'_>,
    ) -> Result<Proxy> {
        let folder = TempDir::new()?;
        // Not all of them can listen on port 0.
        let address = free_address()?;
        let command = match kind {
            Kind::Fuseline(build) => {
                fs::copy(
                    self.keys.path().join("pair.pub.pem"),
                    folder.path().join("pair.pub.pem"),
                )?;
                gateway::configure(folder.path(), targets, setup)?;
                return self.start_fuseline(build, folder, setup).await;
            }
            Kind::Nginx => configure_nginx(folder.path(), address, targets, setup)?,
            Kind::Rival(rival) => {
                rival.configure(&self.rivals, folder.path(), address, targets[0])?
            }
        };
        let command: Vec<&OsStr> = command.iter().map(AsRef::as_ref).collect();
        let started = Instant::now();
        let mut process = Process::spawn_pinned(&self.own_core, &command, folder.path())?;
        process.wait_until(|_| TcpStream::connect(address).ok()).await?;
        Ok(Proxy { address, process, admin: None, time_to_ready: started.elapsed(), kind, folder })
    }

    /// Ends Fuseline as `kill -9` does, and starts it again on what that left.
    pub async fn crash_and_restart(&self, mut proxy: Proxy, setup: Setup<'_>) -> Result<Proxy> {
        let Kind::Fuseline(build) = proxy.kind else { bail!("only Fuseline is restarted") };
        proxy.process.kill();
        self.start_fuseline(build, proxy.folder, setup).await
    }

    async fn start_fuseline(
        &self,
        build: &'static Build,
        folder: TempDir,
        setup: Setup<'_>,
    ) -> Result<Proxy> {
        let config = folder.path().join("gateway.toml");
        let mut command: Vec<&OsStr> =
            vec![build.path.as_ref(), "--config".as_ref(), config.as_ref()];
        command.splice(..0, setup.launcher.iter().map(AsRef::as_ref));
        let library = format!("LD_PRELOAD=/usr/lib/{ARCH}-linux-gnu/faketime/libfaketimeMT.so.1");
        let offset = format!("FAKETIME=-{}d", setup.days_ago);
        if setup.days_ago > 0 {
            let faked = ["env", &library, &offset, "FAKETIME_DONT_FAKE_MONOTONIC=1"];
            command.splice(..0, faked.map(OsStr::new));
        }
        let aws = bedrock::ENVIRONMENT.map(|(name, value)| format!("{name}={value}"));
        if setup.bedrock {
            command.splice(..0, ["env".as_ref()].into_iter().chain(aws.iter().map(OsStr::new)));
        }
        let cores = if setup.workers.is_some() { &self.both_cores } else { &self.own_core };
        let started = Instant::now();
        let mut process = Process::spawn_pinned(cores, &command, folder.path())?;
        let address = process.wait_until(|log| listening_address(log, "listen")).await?;
        let admin = Admin(process.wait_until(|log| listening_address(log, "admin_listen")).await?);
        admin.wait_until_ready().await?;
        let (time_to_ready, kind) = (started.elapsed(), Kind::Fuseline(build));
        Ok(Proxy { address, process, admin: Some(admin), time_to_ready, kind, folder })
    }
}

/// An address that was free a moment ago.
pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// Writes nginx's config into `folder`, and returns the command that starts it.
fn configure_nginx(
    folder: &Path,
    listen: SocketAddr,
    targets: &[SocketAddr],
    setup: Setup<'_>,
) -> Result<Vec<OsString>> {
    let servers = targets.iter().enumerate().map(|(rank, target)| {
        format!("server {target} max_fails=0{};", if rank > 0 { " backup" } else { "" })
    });
    let tls = setup.tls.map(|Tls { certificate_file, key_file, .. }| {
        format!(
            "ssl_certificate {certificate_file:?}; ssl_certificate_key {key_file:?};
             ssl_protocols TLSv1.3; proxy_ssl_protocols TLSv1.3; proxy_ssl_name localhost;
             proxy_ssl_verify on; proxy_ssl_trusted_certificate {certificate_file:?};"
        )
    });
    let (scheme, flag) = if tls.is_some() { ("https", " ssl") } else { ("http", "") };
    let sockets = setup.streams.map_or(4096, |streams| 2 * streams + 2048);
    let config = folder.join("nginx.conf");
    let text = include_str!("../nginx.conf")
        .replace("@SOCKETS@", &sockets.to_string())
        .replace("@SERVERS@", &servers.collect::<String>())
        .replace("@LISTEN@", &format!("{listen}{flag}"))
        .replace("@SCHEME@", scheme)
        .replace("@TLS@", &tls.unwrap_or_default());
    fs::write(&config, text)?;
    Ok(vec!["nginx".into(), "-p".into(), folder.into(), "-c".into(), config.into()])
}

pub const MAX_USD: u32 = 10_000;
