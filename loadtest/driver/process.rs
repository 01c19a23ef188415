//! A child process pinned to one core, and what the kernel says it has used. It ends on drop.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::sleep;

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(core: u32, command: &[&OsStr], folder: &Path) -> Result<Self> {
        let log = folder.join("log");
        // taskset replaces itself with the command, so the child's id is the proxy's own.
        let child = Command::new("taskset")
            .args(["-c", &core.to_string()])
            .args(command)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .spawn()
            .context("cannot run taskset")?;
        Ok(Self { child, log })
    }

    /// Polls `ready`, which is shown the log so far, for as long as the process lives.
    pub async fn wait_until<T>(&mut self, ready: impl Fn(&str) -> Option<T>) -> Result<T> {
        loop {
            let exit = self.child.try_wait()?;
            let log = fs::read_to_string(&self.log)?;
            if let Some(status) = exit {
                bail!("the proxy ended with {status}:\n{log}");
            }
            if let Some(found) = ready(&log) {
                return Ok(found);
            }
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// User and system time, over all threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = self.read("stat")?;
        // The name in brackets may hold spaces. After it, utime and stime are fields 12 and 13.
        let (_, fields) = stat.rsplit_once(')').context("no process name in stat")?;
        let times = fields.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
        Ok(CLOCK_TICK * times.sum::<Result<u32, _>>()?)
    }

    pub fn resident_kib(&self) -> Result<f64> {
        let memory = self.read("smaps_rollup")?;
        let line = memory.lines().find_map(|line| line.strip_prefix("Rss:"));
        Ok(line.context("no Rss in smaps_rollup")?.trim_end_matches("kB").trim().parse()?)
    }

    fn read(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.child.id()))?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting keeps a dying proxy off the core that the next one is measured on.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// `USER_HZ` is 100 on every architecture that Rust's Linux targets cover.
const CLOCK_TICK: Duration = Duration::from_millis(10);
