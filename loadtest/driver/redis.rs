//! A Redis server without persistence. It shares the load's core, to leave the proxy its own.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::process::Process;
use crate::proxy::free_address;

pub struct Redis {
    pub address: SocketAddr,
    pub process: Process,
    _folder: TempDir,
}

impl Redis {
    pub async fn start() -> Result<Self> {
        let (folder, address) = (TempDir::new()?, free_address()?);
        let (port, directory) = (address.port().to_string(), folder.path().to_string_lossy());
        let arguments = ["--bind", "127.0.0.1", "--port", &port, "--dir", &directory, "--save", ""];
        let log = folder.path().join("log");
        let mut process =
            Process::spawn("redis-server".as_ref(), &arguments.map(AsRef::as_ref), log)
                .context("this needs Redis. On Debian: apt-get install redis-server")?;
        process.wait_until(|log| log.find("Ready to accept connections")).await?;
        Ok(Self { address, process, _folder: folder })
    }
}
