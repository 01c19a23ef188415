//! A gateway process of either build, and requests to it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use http::{HeaderMap, Method};
use http_body_util::BodyExt as _;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::binary::binary;
use crate::provider::Provider;
use crate::redis::Redis;
use crate::wait::{eventually, with_timeout};

#[derive(Clone, Copy, Debug)]
pub enum Build {
    Released,
    Current,
}

/// A folder that holds a config, and a state folder named `state`.
pub struct Home {
    folder: TempDir,
    env: Vec<(&'static str, String)>,
}

pub struct Node {
    process: Child,
    /// The log record that names its two addresses.
    listening: Value,
}

/// Without a body it is a GET.
#[derive(Clone, Debug, Deserialize)]
pub struct Request {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Option<String>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    /// A body that is not JSON is a string.
    pub body: Value,
}

impl Build {
    fn binary(self) -> PathBuf {
        let Self::Released = self else { return binary() };
        let path = std::env::var_os("TEST_RELEASED_BINARY");
        let path = path.unwrap_or_else(|| "target/released/fuseline".into());
        fs::canonicalize(&path).unwrap_or_else(|error| {
            panic!("no released binary at {path:?}; `tests/run` builds it: {error}")
        })
    }
}

impl Home {
    /// Has the fixture's config, signing key and admin token, and nothing else that it stored.
    pub fn new(provider: &Provider, redis: Option<&Redis>) -> Self {
        let env = Vec::from_iter(redis.map(|redis| ("REDIS_URL", redis.url())));
        let home = Self { folder: TempDir::new().unwrap(), env };
        fs::create_dir(home.path("state")).unwrap();
        for secret in ["state/signing.key", "state/admin.token"] {
            fs::copy(fixture(FIRST_RELEASE, secret), home.path(secret)).unwrap();
        }
        let config = fs::read_to_string(fixture(FIRST_RELEASE, "gateway.toml")).unwrap();
        let mut config = config.replace("PROVIDER", &provider.address.to_string());
        if redis.is_some() {
            config += &fs::read_to_string(fixture(FIRST_RELEASE, "redis.toml")).unwrap();
        }
        fs::write(home.path("gateway.toml"), config).unwrap();
        home
    }

    /// Each of its processes starts at the time at which `record.py` started the gateway.
    pub fn at_recorded_time(mut self) -> Self {
        let library =
            format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
        self.env.extend([
            ("LD_PRELOAD", library),
            ("FAKETIME", "@2100-01-15 12:00:00".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            ("TZ", "UTC".into()),
        ]);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub async fn start(&self, build: Build) -> Node {
        self.try_start(build).await.unwrap_or_else(|log| panic!("{build:?} did not start:\n{log}"))
    }

    pub fn command(&self, build: Build) -> Command {
        let mut command = Command::new(build.binary());
        command.current_dir(&self.folder).env_clear().kill_on_drop(true);
        command.envs(self.env.iter().cloned());
        command
    }

    /// The error is the log of a process that exited.
    pub async fn try_start(&self, build: Build) -> Result<Node, String> {
        let mut command = self.command(build);
        command.stdout(Stdio::null()).stderr(File::create(self.path("log")).unwrap());
        let mut process = command.spawn().unwrap();

        let log = || fs::read_to_string(self.path("log")).unwrap();
        let listening = || {
            let parse = |line: &str| serde_json::from_str::<Value>(line).ok();
            log().lines().filter_map(parse).find(|record| record["message"] == "listening")
        };
        let has_started = async || listening().is_some() || process.try_wait().unwrap().is_some();
        eventually("the gateway listens or exits", has_started).await;
        listening().map(|listening| Node { process, listening }).ok_or_else(log)
    }
}

impl Node {
    pub async fn send(&self, request: &Request) -> Answer {
        let port = if request.path.starts_with("/admin/") { "admin_listen" } else { "listen" };
        let url = format!("http://{}{}", self.listening[port].as_str().unwrap(), request.path);
        let method = if request.body.is_some() { Method::POST } else { Method::GET };
        let mut outgoing = http::Request::builder().method(method).uri(url);
        for (name, value) in &request.headers {
            outgoing = outgoing.header(name, value);
        }
        let outgoing = outgoing.body(request.body.clone().unwrap_or_default()).unwrap();

        let client = Client::builder(TokioExecutor::new()).build_http();
        let response = with_timeout(&request.path, client.request(outgoing)).await.unwrap();
        let (head, body) = response.into_parts();
        let body = with_timeout("the body ends", body.collect()).await.unwrap().to_bytes();
        let text = || String::from_utf8_lossy(&body).into();
        let body = serde_json::from_slice(&body).unwrap_or_else(|_| text());
        Answer { status: head.status.as_u16(), headers: head.headers, body }
    }

    pub fn signal(&self, signal: Signal) {
        let id = self.process.id().and_then(|id| Pid::from_raw(id as i32));
        kill_process(id.unwrap(), signal).unwrap();
    }

    /// `kill -9`.
    pub async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }
}

/// A file that `record.py` made with the released binary.
pub const FIRST_RELEASE: &str = "cce98c9";

pub fn fixture(release: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/fixtures").join(release).join(name)
}
