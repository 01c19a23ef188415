//! A Redis server without persistence. It shares the load's core, to leave the proxy its own.

use std::fs;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::process::Process;
use crate::proxy::free_address;

pub struct Redis {
    pub process: Process,
    folder: TempDir,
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
        fs::write(folder.path().join("url"), format!("redis://{address}"))?;
        Ok(Self { process, folder })
    }

    /// The table of a gateway's config that makes this its store.
    pub fn store_table(&self) -> String {
        format!("[store]\nredis_url_file = {:?}\n", self.folder.path().join("url"))
    }
}
