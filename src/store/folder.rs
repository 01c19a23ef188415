//! The state folder: its format version, and the secrets that are generated when none is configured.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};

use crate::config::{Secret, clean_text};
use crate::envelope::generate_secret;

#[derive(Clone, Debug)]
pub struct StateFolder {
    path: PathBuf,
}

impl StateFolder {
    /// Creates the folder if need be, and refuses one in a format that this build does not know.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let folder = Self { path: path.to_owned() };
        let format = create_ignored_dir(path)
            .and_then(|()| folder.read_or_create("FORMAT", || FORMAT.to_owned()))
            .with_context(|| format!("cannot use the state folder {}", path.display()))?;
        if format != FORMAT {
            bail!(
                "the state folder {} has format version {:?}, and this build reads version {FORMAT}; \
                 run the release that wrote it, or a later one",
                path.display(),
                format.chars().take(16).collect::<String>(),
            );
        }
        Ok(folder)
    }

    pub fn signing_secret(&self) -> anyhow::Result<Secret> {
        self.secret(SIGNING_KEY)
    }

    pub fn admin_token(&self) -> anyhow::Result<Secret> {
        self.secret(ADMIN_TOKEN)
    }

    /// Makes this process the folder's only server, for as long as the file stays open.
    pub(super) fn lock(&self) -> anyhow::Result<File> {
        let file = File::create(self.path.join("LOCK"))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(fs::TryLockError::WouldBlock) => {
                bail!("another fuseline is serving from the state folder {}", self.path.display())
            }
            Err(fs::TryLockError::Error(error)) => {
                Err(error).context("cannot lock the state folder")
            }
        }
    }

    pub(super) fn subfolder(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.path.join(name);
        create_private_dir(&path).map(|()| path)
    }

    fn secret(&self, name: &str) -> anyhow::Result<Secret> {
        let path = self.path.join(name);
        let text = self.read_or_create(name, generate_secret);
        let text = text.with_context(|| format!("cannot read or create {}", path.display()))?;
        if text.is_empty() {
            bail!("{} is empty; delete it to have a new one made", path.display());
        }
        Ok(Secret::new(text))
    }

    /// `mint` and `serve` may race to create a file. Linking a finished one in makes them agree.
    fn read_or_create(&self, name: &str, make: impl FnOnce() -> String) -> io::Result<String> {
        let path = self.path.join(name);
        if !path.try_exists()? {
            let draft = self.path.join(format!(".{name}.{:x}", fastrand::u64(..)));
            write_private(&draft, &format!("{}\n", make()))?;
            match fs::hard_link(&draft, &path) {
                // Some file systems have no links.
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    fs::rename(&draft, &path)?
                }
                _ => fs::remove_file(&draft)?,
            }
            File::open(&self.path)?.sync_all()?;
        }
        Ok(clean_text(&fs::read(path)?).map_err(io::Error::other)?.trim().to_owned())
    }
}

/// Writes a new file that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

/// A new state folder often lies in a project's checkout, and its secrets must not be committed. One
/// that exists already may hold the user's own files.
fn create_ignored_dir(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_private_dir(path)?;
    fs::write(path.join(".gitignore"), "*\n")
}

fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub const SIGNING_KEY: &str = "signing.key";
pub const ADMIN_TOKEN: &str = "admin.token";
const FORMAT: &str = "1";
