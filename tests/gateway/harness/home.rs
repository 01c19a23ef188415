//! The folder and environment that the binary runs in. Nothing is inherited from the test's own.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use super::wait::with_timeout;
use super::{FALLBACK_KEY, PRIMARY_KEY, SECRET, binary};

pub struct Home {
    folder: TempDir,
    environment: BTreeMap<String, String>,
}

/// A command that has exited.
#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Home {
    /// A folder that holds `config` as `gateway.toml`, with the variables [`super::Config`] names.
    pub fn new(config: impl Display) -> Self {
        Self::empty()
            .file("gateway.toml", config)
            .env("FUSELINE_SECRET", SECRET)
            .env("PRIMARY_KEY", PRIMARY_KEY)
            .env("FALLBACK_KEY", FALLBACK_KEY)
    }

    /// No files, and no variables but [`METADATA_OFF`].
    pub fn empty() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            environment: METADATA_OFF.map(|(name, value)| (name.into(), value.into())).into(),
        }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn file(self, name: &str, content: impl Display) -> Self {
        self.write(name, content);
        self
    }

    pub fn write(&self, name: &str, content: impl Display) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into_owned()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs `fuseline` with `arguments` until it exits.
    pub async fn run(&self, arguments: &[&str]) -> Finished {
        self.run_with_input(arguments, "").await
    }

    pub async fn run_with_input(&self, arguments: &[&str], input: &str) -> Finished {
        let mut command = tokio::process::Command::from(self.command());
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = with_timeout("the command exits", child.wait_with_output()).await.unwrap();
        Finished {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(binary());
        command.current_dir(&self.folder).env_clear().envs(&self.environment);
        command
    }
}

impl Finished {
    /// Requires exit code 0, and returns the standard output without its final newline.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout.trim_end_matches('\n')
    }

    /// Requires exit code 1, and returns the standard error.
    #[track_caller]
    pub fn failure(&self) -> &str {
        assert_eq!(self.code, Some(1), "{self:#?}");
        &self.stderr
    }
}

/// Keeps the binary from asking any cloud's metadata service for credentials. A test that turns one
/// on again must first point it at a mock.
const METADATA_OFF: [(&str, &str); 3] = [
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("NO_GCE_CHECK", "true"),
    ("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential"),
];
