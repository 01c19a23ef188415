//! The proxies under test, each started afresh with one worker on the proxy's core.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::client::Metering;
use crate::envelopes::Envelopes;
use crate::payload::MODEL;
use crate::process::Process;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Nginx,
    Fuseline,
}

impl Kind {
    pub fn metering(self) -> Metering {
        match self {
            Self::Nginx => Metering::Off,
            Self::Fuseline => Metering::On,
        }
    }
}

pub struct Proxy {
    pub address: SocketAddr,
    pub process: Process,
    _folder: TempDir,
}

/// What all measurements share.
pub struct Rig {
    pub envelopes: Envelopes,
    binary: PathBuf,
    core: u32,
    keys: TempDir,
}

impl Rig {
    pub fn new(binary: PathBuf, core: u32) -> Result<Self> {
        let keys = TempDir::new()?;
        let keygen = Command::new(&binary)
            .args(["keygen", "--alg", "EdDSA", "--out"])
            .arg(keys.path().join("pair"))
            .output()
            .with_context(|| format!("cannot run {}", binary.display()))?;
        ensure!(keygen.status.success(), "keygen: {}", String::from_utf8_lossy(&keygen.stderr));
        let envelopes = Envelopes::mint(&fs::read(keys.path().join("pair.key.pem"))?)?;
        Ok(Self { envelopes, binary, core, keys })
    }

    /// A proxy that tries `targets` in order.
    pub async fn start(&self, kind: Kind, targets: &[SocketAddr]) -> Result<Proxy> {
        let folder = TempDir::new()?;
        let (process, address) = match kind {
            Kind::Nginx => self.start_nginx(folder.path(), targets).await?,
            Kind::Fuseline => self.start_fuseline(folder.path(), targets).await?,
        };
        Ok(Proxy { address, process, _folder: folder })
    }

    async fn start_nginx(&self, folder: &Path, targets: &[SocketAddr]) -> Result<Started> {
        // nginx cannot listen on port 0, so it is given a port that was free a moment ago.
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let servers = targets.iter().enumerate().map(|(rank, target)| {
            format!("server {target} max_fails=0{};", if rank > 0 { " backup" } else { "" })
        });
        let config = folder.join("nginx.conf");
        let text = include_str!("../nginx.conf")
            .replace("@SERVERS@", &servers.collect::<String>())
            .replace("@LISTEN@", &address.to_string());
        fs::write(&config, text)?;

        let command =
            ["nginx".as_ref(), "-p".as_ref(), folder.as_ref(), "-c".as_ref(), config.as_ref()];
        let mut process = Process::spawn(self.core, &command, folder)?;
        process.wait_until(|_| TcpStream::connect(address).ok()).await?;
        Ok((process, address))
    }

    async fn start_fuseline(&self, folder: &Path, targets: &[SocketAddr]) -> Result<Started> {
        let mut text = include_str!("../gateway.toml").to_owned();
        for (rank, target) in targets.iter().enumerate() {
            text += &format!(
                "[upstreams.u{rank}]\nbase_url = 'http://{target}/v1'\napis = ['chat']\n\
                 [[routes.{MODEL}.targets]]\nupstream = 'u{rank}'\n"
            );
        }
        let config = folder.join("gateway.toml");
        fs::write(&config, text)?;
        fs::copy(self.keys.path().join("pair.pub.pem"), folder.join("pair.pub.pem"))?;

        let command = [self.binary.as_ref(), "--config".as_ref(), config.as_ref()];
        let mut process = Process::spawn(self.core, &command, folder)?;
        let address = process.wait_until(|log| log.lines().find_map(listening_address)).await?;
        Ok((process, address))
    }
}

type Started = (Process, SocketAddr);

fn listening_address(log_line: &str) -> Option<SocketAddr> {
    let record: Value = serde_json::from_str(log_line).ok()?;
    record["listen"].as_str().filter(|_| record["message"] == "listening")?.parse().ok()
}
