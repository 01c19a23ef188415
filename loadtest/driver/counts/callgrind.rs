//! Runs a gateway under Callgrind, and tells Callgrind when to count.

use std::ffi::OsString;
use std::fs;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::process::Command;

use crate::process::Process;

pub struct Callgrind {
    folder: TempDir,
    dumps: u32,
}

impl Callgrind {
    pub fn new() -> Result<Self> {
        Ok(Self { folder: TempDir::new()?, dumps: 0 })
    }

    /// The words that go before the gateway's own command.
    pub fn launcher(&self) -> Vec<OsString> {
        let mut words: Vec<_> = LAUNCHER.split_whitespace().map(OsString::from).collect();
        words.push(self.option("--callgrind-out-file=", "out"));
        words.push(self.option("--vgdb-prefix=", "vgdb"));
        words
    }

    /// Starting up is not instrumented, which makes it several times quicker.
    pub async fn instrument(&self, gateway: &Process) -> Result<()> {
        self.tell(gateway, &["instrumentation", "on"]).await
    }

    /// The profile of all that the gateway has done since the last one.
    pub async fn dump(&mut self, gateway: &Process) -> Result<String> {
        self.tell(gateway, &["dump"]).await?;
        self.dumps += 1;
        let path = self.folder.path().join(format!("out.{}", self.dumps));
        fs::read_to_string(path).context("Callgrind wrote no profile")
    }

    async fn tell(&self, gateway: &Process, command: &[&str]) -> Result<()> {
        let output = Command::new("vgdb")
            .arg(format!("--pid={}", gateway.id()))
            .arg(self.option("--vgdb-prefix=", "vgdb"))
            .args(command)
            .kill_on_drop(true)
            .output()
            .await
            .context("cannot run vgdb, which comes with Valgrind")?;
        ensure!(output.status.success(), "vgdb: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    fn option(&self, name: &str, file: &str) -> OsString {
        let mut option = OsString::from(name);
        option.push(self.folder.path().join(file));
        option
    }
}

const LAUNCHER: &str = "valgrind --quiet --tool=callgrind --instr-atstart=no --collect-systime=yes
    --compress-strings=no --compress-pos=no";
