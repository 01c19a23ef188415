//! A Redis of a test's own. The store's unit tests include this file too, so it stands alone.
//!
//! `TEST_REDIS_SERVER` names another program than `redis-server`, such as `valkey-server`.

#![allow(dead_code, reason = "each of the two test binaries uses a part")]

use std::collections::BTreeMap;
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

    /// Adds a user with these rules, and returns the URL that logs in as it.
    pub fn user(&self, rules: &str) -> String {
        self.query::<()>(&format!("ACL SETUSER fuseline reset on >secret {rules}"));
        self.url().replace("://", "://fuseline:secret@")
    }

    /// A number from `INFO`, such as `errorstat_ASK:count`, or 0 if it is not there.
    pub fn statistic(&self, name: &str) -> u64 {
        let info: String = self.query("INFO everything");
        let rest = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        rest.map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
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
        // The store's unit tests log this: see `declared_keys.lua`.
        if let Some(line) = self.log().lines().find(|line| line.contains("undeclared key")) {
            assert!(std::thread::panicking(), "a script used an {line}");
        }
    }
}

/// Three masters, each with a third of the slots at first, in order.
pub struct Shards(pub Vec<Redis>);

impl Shards {
    pub async fn start() -> Self {
        let shards = Self((0..3).map(|_| Redis::with(CLUSTER)).collect());
        for (at, shard) in shards.iter().enumerate() {
            let slots: Vec<_> = (16_384 * at / 3..16_384 * (at + 1) / 3).collect();
            ::redis::cmd("CLUSTER")
                .arg("ADDSLOTS")
                .arg(slots)
                .exec(&mut shard.connection())
                .unwrap();
            shard.query::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", at + 1));
        }
        shards.meet().await;
        shards
    }

    /// Adds a master that has no slots.
    pub async fn add(&mut self) {
        self.0.push(Redis::with(CLUSTER));
        self.meet().await;
    }

    /// The slot of a key or a hash tag.
    pub fn slot(&self, key: &str) -> u16 {
        self[0].query(&format!("CLUSTER KEYSLOT {key}"))
    }

    /// Which of them had a slot at first.
    pub fn first_owner(slot: u16) -> usize {
        (1..3).filter(|at| usize::from(slot) >= 16_384 * at / 3).count()
    }

    /// The first step of moving a slot, as `redis-cli --cluster reshard` takes it.
    pub fn open_slot(&self, slot: u16, from: usize, to: usize) {
        self[to].query::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        self[from].query::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
    }

    /// Moves a few keys of an open slot, and says whether there were any. A key that both have fails the test.
    pub fn move_keys(&self, slot: u16, from: usize, to: usize) -> bool {
        let keys: Vec<String> = self[from].query(&format!("CLUSTER GETKEYSINSLOT {slot} 3"));
        if !keys.is_empty() {
            let (port, keys) = (self[to].port, keys.join(" "));
            self[from].query::<()>(&format!("MIGRATE 127.0.0.1 {port}  0 30000 KEYS {keys}"));
        }
        !keys.is_empty()
    }

    /// Moves the rest of an open slot, and hands it over.
    pub fn close_slot(&self, slot: u16, from: usize, to: usize) {
        while self.move_keys(slot, from, to) {}
        self.wait_for_epochs();
        let others = (0..self.len()).filter(|at| ![from, to].contains(at));
        for at in [to, from].into_iter().chain(others) {
            self[at].query::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to)));
        }
    }

    /// A slot's new owner takes an epoch above those that it knows. If it has not heard of the old
    /// owner's latest, a late heartbeat takes the slot back, and the two redirect to each other for good.
    fn wait_for_epochs(&self) {
        let epochs = |shard: &Redis| {
            let nodes: String = shard.query("CLUSTER NODES");
            let lines = nodes.lines().map(|line| Vec::from_iter(line.split(' ')));
            BTreeMap::from_iter(lines.map(|fields| (fields[0].to_owned(), fields[6].to_owned())))
        };
        let deadline = Instant::now() + TIMEOUT;
        while !self.windows(2).all(|pair| epochs(&pair[0]) == epochs(&pair[1])) {
            assert!(Instant::now() < deadline, "the shards did not agree on their epochs");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn id(&self, at: usize) -> String {
        self[at].query("CLUSTER MYID")
    }

    async fn meet(&self) {
        for (at, shard) in self.iter().enumerate() {
            for other in &self[..at] {
                shard.query::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", other.port));
            }
        }
        let is_ready = |shard: &Redis| {
            let (facts, nodes): (String, String) =
                (shard.query("CLUSTER INFO"), shard.query("CLUSTER NODES"));
            facts.contains("cluster_state:ok")
                && facts.contains("cluster_slots_ok:16384")
                && nodes.matches("master").count() == self.len()
        };
        let deadline = Instant::now() + TIMEOUT;
        while !self.iter().all(is_ready) {
            assert!(Instant::now() < deadline, "the cluster did not form");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl std::ops::Deref for Shards {
    type Target = [Redis];

    fn deref(&self) -> &[Redis] {
        &self.0
    }
}

/// The rules of the first `ACL SETUSER` in `docs/clusters.md`, and those that the second adds for a cluster.
pub fn documented_acl() -> [String; 2] {
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/clusters.md");
    let manual = fs::read_to_string(manual).unwrap();
    let mut commands = manual.split("ACL SETUSER fuseline ").skip(1).map(|rest| {
        let words = rest.split("```").next().unwrap().split_whitespace();
        Vec::from_iter(words.filter(|word| word.starts_with(['+', '~']))).join(" ")
    });
    [(); 2].map(|()| commands.next().unwrap())
}

const CLUSTER: &str = "cluster-enabled yes\ncluster-require-full-coverage no";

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
