//! Takes timers and races out of a gateway's run. `lockstep.c` is the part inside the gateway.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub struct Lockstep {
    folder: TempDir,
    clock: File,
    elapsed: Duration,
}

impl Lockstep {
    pub fn build() -> Result<Self> {
        let folder = TempDir::new()?;
        fs::write(folder.path().join("lockstep.c"), include_str!("lockstep.c"))?;
        let compiled = Command::new("cc")
            .args(["-O2", "-Wall", "-shared", "-fPIC", "-o", LIBRARY, "lockstep.c", "-ldl"])
            .current_dir(&folder)
            .status()
            .context("cannot run cc")?;
        ensure!(compiled.success(), "cannot compile lockstep.c");
        let clock = File::create(folder.path().join("clock"))?;
        clock.set_len(8)?;
        Ok(Self { folder, clock, elapsed: Duration::ZERO })
    }

    /// The words that go before a command, to load the library into it.
    pub fn launcher(&self) -> Vec<OsString> {
        let setting = |name: &str, file: &str| {
            let mut setting = OsString::from(name);
            setting.push(self.folder.path().join(file));
            setting
        };
        vec!["env".into(), setting("LD_PRELOAD=", LIBRARY), setting("LOCKSTEP_CLOCK=", "clock")]
    }

    /// Moves the gateway's clock far enough for each of its batches to be written, once. Log lines
    /// and decision records are part of a call's cost, though they are written later.
    pub fn run_timers(&mut self, servers: &[u32]) -> Result<()> {
        wait_for_rest(servers);
        self.elapsed += Duration::from_millis(2_500);
        self.clock.write_all_at(&i64::try_from(self.elapsed.as_nanos())?.to_ne_bytes(), 0)?;
        // Waiting threads look at the clock every 20 ms, and one's work can wake another.
        for _ in 0..3 {
            thread::sleep(Duration::from_millis(30));
            wait_for_rest(servers);
        }
        Ok(())
    }
}

/// Blocks until all the threads of these processes are asleep. A process that never rests is given
/// up on, which shows as counts that are too high.
pub fn wait_for_rest(processes: &[u32]) {
    let deadline = Instant::now() + Duration::from_secs(5);
    // One look could miss a thread that wakes one already looked at, and then sleeps.
    while !(0..2).all(|_| processes.iter().all(|&id| is_asleep(id))) && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(500));
    }
}

fn is_asleep(process: u32) -> bool {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok())
        .all(|stat| stat.rsplit_once(") ").is_none_or(|(_, rest)| !rest.starts_with(['R', 'D'])))
}

pub const LIBRARY: &str = "lockstep.so";
