//! The state folder: its format version, and the secrets that are generated when none is configured.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use tempfile::NamedTempFile;

use super::format::ACCOUNT_FIELDS;
use crate::config::{Secret, clean_text};
use crate::envelope::generate_secret;
use crate::time::Timestamp;

#[derive(Clone, Debug)]
pub struct StateFolder {
    path: PathBuf,
    /// The format version that this build writes. It reads every earlier one too.
    format: usize,
}

impl StateFolder {
    /// Creates the folder if need be, and refuses one in a format that this build does not know.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        Self::open_as(path, ACCOUNT_FIELDS.len())
    }

    pub fn signing_secret(&self) -> anyhow::Result<Secret> {
        self.secret(SIGNING_KEY)
    }

    pub fn admin_token(&self) -> anyhow::Result<Secret> {
        self.secret(ADMIN_TOKEN)
    }

    /// Makes this process the folder's only server, for as long as the file stays open. It also
    /// raises the folder's format version, so that no older build misreads what this one writes.
    pub(super) fn lock(&self) -> anyhow::Result<File> {
        let file = File::create(self.path.join(LOCK))?;
        match file.try_lock() {
            Ok(()) => self.upgrade().map(|()| file),
            Err(fs::TryLockError::WouldBlock) => {
                bail!(
                    "another fuseline is serving from the state folder {}; stop it, or set \
                     `server.state_dir` to another folder",
                    self.path.display()
                )
            }
            Err(fs::TryLockError::Error(error)) => {
                Err(error).context("cannot lock the state folder")
            }
        }
    }

    /// Whether a server of any release has used the folder. Other commands take no lock.
    pub(super) fn was_ever_locked(&self) -> io::Result<bool> {
        self.path.join(LOCK).try_exists()
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn subfolder(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.path.join(name);
        create_private_dir(&path).map(|()| path)
    }

    /// The checksum of the backup that is being restored, if one is.
    pub(super) fn unfinished_restore(&self) -> io::Result<Option<String>> {
        match fs::read_to_string(self.path.join(RESTORING)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => Ok(Some(text?.trim().to_owned())),
        }
    }

    pub(super) fn refuse_unfinished_restore(&self) -> anyhow::Result<()> {
        if self.unfinished_restore()?.is_some() {
            bail!(
                "a restore into the state folder {} has not finished, so accounts may be missing; \
                 if it was interrupted, run `fuseline restore` again",
                self.path.display()
            );
        }
        Ok(())
    }

    pub(super) fn begin_restore(&self, checksum: &str) -> io::Result<()> {
        self.draft(checksum)?.persist(self.path.join(RESTORING))?;
        File::open(&self.path)?.sync_all()
    }

    /// Entries are not synced as they are written, and the mark must not go before they are on disk.
    pub(super) fn end_restore(&self) -> io::Result<()> {
        let folder = File::open(&self.path)?;
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&folder)?;
        #[cfg(not(target_os = "linux"))]
        rustix::fs::sync();
        fs::remove_file(self.path.join(RESTORING))?;
        folder.sync_all()
    }

    /// Copies the ledger's files, if it has any, into a new folder beside it.
    pub(super) fn copy_ledger_aside(&self, now: Timestamp) -> anyhow::Result<Option<PathBuf>> {
        let mut aside = None;
        for file in fs::read_dir(self.subfolder("ledger")?)? {
            let file = file?;
            let folder = aside.insert(self.subfolder(&format!("ledger-{}", now.millis()))?);
            let copy = folder.join(file.file_name());
            fs::copy(file.path(), &copy)
                .and_then(|_| File::open(&copy)?.sync_all())
                .with_context(|| format!("cannot keep a copy of {}", file.path().display()))?;
        }
        Ok(aside)
    }

    fn open_as(path: &Path, format: usize) -> anyhow::Result<Self> {
        let folder = Self { path: path.to_owned(), format };
        folder.stored_format().map(|_| folder)
    }

    fn stored_format(&self) -> anyhow::Result<usize> {
        let (path, latest) = (self.path.display(), self.format);
        let text = create_ignored_dir(&self.path)
            .and_then(|()| self.read_or_create(FORMAT, || latest.to_string()))
            .map_err(|error| {
                anyhow::anyhow!(
                    "cannot use the state folder {path}: {error:#}; make it writable, or set \
                     `server.state_dir` to another folder"
                )
            })?;
        (1..=latest).find(|known| known.to_string() == text).with_context(|| {
            format!(
                "the state folder {path} has format version {:?}, and this build reads version \
                 {latest}; run the release that wrote it, or a later one",
                text.chars().take(16).collect::<String>(),
            )
        })
    }

    fn upgrade(&self) -> anyhow::Result<()> {
        if self.stored_format()? < self.format {
            self.draft(&self.format.to_string())?.persist(self.path.join(FORMAT))?;
            File::open(&self.path)?.sync_all()?;
        }
        Ok(())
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

    /// `mint` and `serve` may race to create a file. The first finished one wins, so they agree.
    fn read_or_create(&self, name: &str, make: impl FnOnce() -> String) -> io::Result<String> {
        let path = self.path.join(name);
        if !path.try_exists()? {
            // Some file systems cannot rename without replacing.
            if let Err(failed) = self.draft(&make())?.persist_noclobber(&path)
                && failed.error.kind() != io::ErrorKind::AlreadyExists
            {
                failed.file.persist(&path)?;
            }
            File::open(&self.path)?.sync_all()?;
        }
        Ok(clean_text(&fs::read(path)?).map_err(io::Error::other)?.trim().to_owned())
    }

    /// A synced temporary file that holds one line, and that only its owner can read.
    fn draft(&self, line: &str) -> io::Result<NamedTempFile> {
        let mut draft = NamedTempFile::new_in(&self.path)?;
        writeln!(draft, "{line}")?;
        draft.as_file().sync_all().map(|()| draft)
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
const FORMAT: &str = "FORMAT";
const RESTORING: &str = "RESTORING";
const LOCK: &str = "LOCK";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_build_refuses_a_folder_once_a_newer_one_has_served_from_it() {
        let home = tempfile::tempdir().unwrap();
        let open = |format| StateFolder::open_as(home.path(), format);
        let (older, newer) = (open(1).unwrap(), open(2).unwrap());
        // `mint` and other commands open the folder without serving from it.
        drop(older.lock().unwrap());

        drop(newer.lock().unwrap());

        for error in [open(1).unwrap_err(), older.lock().unwrap_err()] {
            assert!(error.to_string().contains("has format version \"2\""), "{error}");
        }
        assert!(open(2).is_ok());
    }
}
