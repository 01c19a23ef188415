//! A Redis of a test's own. The store's unit tests include this file too, so it stands alone.
//!
//! `TEST_REDIS_SERVER` names another program than `redis-server`, such as `valkey-server`.

#![allow(dead_code, reason = "each of the two test binaries uses a part")]

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub struct Redis {
    process: Child,
    folder: TempDir,
    port: u16,
    is_sentinel: bool,
}

impl Redis {
    /// Panics if Redis is not installed, so mark the test `#[ignore = "needs redis-server"]`.
    pub fn start() -> Self {
        Self::with("")
    }

    /// `settings` are lines of `redis.conf`, in which `{port}` stands for the port.
    pub fn with(settings: &str) -> Self {
        Self::launch(&format!("save \"\"\n{settings}"), false)
    }

    /// The same for a Sentinel and `sentinel.conf`.
    pub fn sentinel(settings: &str) -> Self {
        Self::launch(settings, true)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connection(&self) -> ::redis::Connection {
        let connection = ::redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        connection.set_read_timeout(Some(TIMEOUT)).unwrap();
        connection
    }

    /// Runs one command, given as words with spaces between them.
    pub fn query<T: ::redis::FromRedisValue>(&self, command: &str) -> T {
        let words: Vec<_> = command.split(' ').collect();
        let reply = ::redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connection());
        reply.unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// `kill -9`.
    pub fn stop(&mut self) {
        // Both fail only when the process is already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Stops it if it runs, and starts it on the same port with whatever it had saved.
    pub fn restart(&mut self) {
        self.stop();
        self.process = spawn(self.folder.path(), self.is_sentinel);
        assert!(self.comes_up(), "Redis did not start again:\n{}", self.log());
    }

    /// Connections stay open, and nothing is answered until [`Self::thaw`].
    pub fn freeze(&self) {
        kill_process(Pid::from_child(&self.process), Signal::STOP).unwrap();
    }

    pub fn thaw(&self) {
        kill_process(Pid::from_child(&self.process), Signal::CONT).unwrap();
    }

    fn launch(settings: &str, is_sentinel: bool) -> Self {
        let mut log = String::new();
        // Another test may take the port first.
        for _ in 0..5 {
            let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
            let config = format!("bind 127.0.0.1\nport {port}\n{settings}\n");
            let config = config.replace("{port}", &port.to_string());
            fs::write(folder.path().join("redis.conf"), config).unwrap();
            let process = spawn(folder.path(), is_sentinel);
            let mut redis = Self { process, folder, port, is_sentinel };
            if redis.comes_up() {
                return redis;
            }
            log = redis.log();
        }
        panic!("Redis did not start:\n{log}");
    }

    /// It goes by the log, since whatever answers on the port might be another test's.
    fn comes_up(&mut self) -> bool {
        let sign = if self.is_sentinel { "sentinel id is" } else { "ready to accept connections" };
        let deadline = Instant::now() + TIMEOUT;
        while self.process.try_wait().unwrap().is_none() && Instant::now() < deadline {
            if self.log().to_lowercase().contains(sign) {
                return true;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        false
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}

fn program() -> OsString {
    std::env::var_os("TEST_REDIS_SERVER").unwrap_or_else(|| "redis-server".into())
}

fn spawn(folder: &Path, is_sentinel: bool) -> Child {
    let log = File::create(folder.join("log")).unwrap();
    let mut command = Command::new(program());
    command.arg(folder.join("redis.conf")).args(is_sentinel.then_some("--sentinel"));
    command.current_dir(folder).stdout(log.try_clone().unwrap()).stderr(log);
    command
        .spawn()
        .unwrap_or_else(|error| panic!("this test needs {}: {error}", program().display()))
}

/// Below those that the system hands out, so that it stays free while its server is stopped. A node
/// of a cluster also listens 10,000 higher.
fn free_port() -> u16 {
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let mut ports = std::iter::repeat_with(|| fastrand::u16(12_000..22_000));
    ports.find(|port| is_free(*port) && is_free(port + 10_000)).unwrap()
}

const TIMEOUT: Duration = Duration::from_secs(30);
