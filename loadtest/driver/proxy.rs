//! The proxies under test, each started afresh with one worker on the proxy's core.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use crate::client::Metering;
use crate::envelopes::Envelopes;
use crate::payload::MODEL;
use crate::process::{Process, listening_address};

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
        let envelopes = Envelopes::mint(&binary, keys.path())?;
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
        let mut process = Process::spawn_pinned(self.core, &command, folder)?;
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
        let mut process = Process::spawn_pinned(self.core, &command, folder)?;
        let address = process.wait_until(|log| listening_address(log, "listen")).await?;
        Ok((process, address))
    }
}

type Started = (Process, SocketAddr);
