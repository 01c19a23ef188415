//! Runs the command as a shell would: in our process group, and so on our terminal.

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt as _;
use std::process::Command;
use std::{fs, io};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Origin;

/// While one exists, the signals that would end this process are forwarded to the command.
pub struct ChildRunner {
    signals: SignalsInfo<WithOrigin>,
    /// The limit before the gateway raised it. Programs that use `select` break under a high one.
    file_limit: Rlimit,
}

impl ChildRunner {
    pub fn new() -> io::Result<Self> {
        // Catching a signal that `nohup` ignores would undo that for the command.
        let ignored = ignored_signals();
        let caught = FORWARDED.into_iter().filter(|signal| ignored & (1 << (signal - 1)) == 0);
        let signals = SignalsInfo::new(caught.chain([SIGCHLD]))?;
        Ok(Self { signals, file_limit: getrlimit(Resource::Nofile) })
    }

    /// Blocks until the command ends, and gives the exit code that a shell would report.
    pub fn run(mut self, mut command: Command) -> io::Result<u8> {
        // The command could otherwise read the keys from our `/proc/PID/environ` or our memory.
        #[cfg(target_os = "linux")]
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;

        let raised = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, self.file_limit);
        let spawned = command.spawn();
        let _ = setrlimit(Resource::Nofile, raised);
        let mut child = spawned?;

        loop {
            if let Some(status) = child.try_wait()? {
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                return Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX));
            }
            let origins = self.signals.wait().filter(is_for_command);
            for signal in origins.filter_map(|origin| Signal::from_named_raw(origin.signal)) {
                // Its id cannot have been reused, as it has not been waited for.
                let _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    }
}

fn is_for_command(origin: &Origin) -> bool {
    match origin.signal {
        SIGCHLD => false,
        // The terminal sends Ctrl-C to the whole group, and agents take a second one as "quit now".
        SIGINT | SIGQUIT => origin.process.is_some_and(|sender| sender.pid != 0),
        _ => true,
    }
}

/// A mask with bit `n - 1` for signal `n`. It is empty where there is no `/proc`.
fn ignored_signals() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}

const FORWARDED: [c_int; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
