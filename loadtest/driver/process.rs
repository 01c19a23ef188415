//! A child process, and what the kernel says it has used. It ends on drop.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tokio::time::sleep;

pub struct Process {
    child: Child,
    log: PathBuf,
    /// The CPU time of its threads that have ended, as far as that is known.
    ended_nanos: AtomicU64,
}

impl Process {
    pub fn spawn_pinned(cores: &str, command: &[&OsStr], folder: &Path) -> Result<Self> {
        // taskset replaces itself with the command, so the child's id is the proxy's own.
        let arguments = [&["-c".as_ref(), cores.as_ref()], command].concat();
        Self::spawn("taskset".as_ref(), &arguments, folder.join("log"))
    }

    pub fn spawn(program: &Path, arguments: &[&OsStr], log: PathBuf) -> Result<Self> {
        let output = File::create(&log)?;
        let child = Command::new(program)
            .args(arguments)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Self { child, log, ended_nanos: AtomicU64::new(0) })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Polls `ready`, which is shown the log so far, for as long as the process lives.
    pub async fn wait_until<T>(&mut self, ready: impl Fn(&str) -> Option<T>) -> Result<T> {
        loop {
            let exit = self.child.try_wait()?;
            let log = fs::read_to_string(&self.log)?;
            if let Some(status) = exit {
                bail!("the process ended with {status}:\n{log}");
            }
            if let Some(found) = ready(&log) {
                return Ok(found);
            }
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// User and system time, over all threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        // The scheduler counts nanoseconds, but forgets a thread that has ended. The ticks do not, but
        // are too coarse for a short turn, so they only say how much has been forgotten.
        let all = self.cpu_time_in_ticks()?.as_nanos() as u64;
        let live = self.sum_over_threads("schedstat", |text| text.split(' ').next())?;
        let ended = all.saturating_sub(live);
        let ended = self.ended_nanos.fetch_max(ended, Ordering::Relaxed).max(ended);
        Ok(Duration::from_nanos(live + ended))
    }

    /// How often its threads have stopped to wait, for a lock or for work.
    pub fn voluntary_switches(&self) -> Result<u64> {
        self.sum_over_threads("status", |text| {
            text.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:\t"))
        })
    }

    fn cpu_time_in_ticks(&self) -> Result<Duration> {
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

    /// Sends SIGKILL, and waits, which keeps a dying proxy off the core that the next one needs.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// A thread that ends meanwhile is left out.
    fn sum_over_threads(&self, file: &str, pick: fn(&str) -> Option<&str>) -> Result<u64> {
        let mut sum = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.id()))?.flatten() {
            if let Ok(text) = fs::read_to_string(thread.path().join(file)) {
                sum +=
                    pick(&text).with_context(|| format!("cannot read {file}"))?.parse::<u64>()?;
            }
        }
        Ok(sum)
    }

    fn read(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.id()))?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The address that a gateway's log gives for `port`, which is `listen` or `admin_listen`.
pub fn listening_address(log: &str, port: &str) -> Option<SocketAddr> {
    let mut records = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    records.find(|record| record["message"] == "listening")?[port].as_str()?.parse().ok()
}

/// `USER_HZ` is 100 on every architecture that Rust's Linux targets cover.
const CLOCK_TICK: Duration = Duration::from_millis(10);
