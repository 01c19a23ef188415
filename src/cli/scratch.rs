//! A private temporary folder, which is removed on drop.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{self, Path, PathBuf};

use anyhow::Context as _;

pub struct Scratch(PathBuf);

impl Scratch {
    pub fn create(purpose: &str) -> anyhow::Result<Self> {
        let name = format!("fuseline-{purpose}-{:016x}", fastrand::u64(..));
        path::absolute(std::env::temp_dir().join(name))
            .and_then(|path| DirBuilder::new().mode(0o700).create(&path).map(|()| Self(path)))
            .context("cannot create a temporary folder")
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
