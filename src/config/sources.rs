//! Everything that a config is read from: its file, the files that it names, and the environment.

use std::path::{Path, PathBuf};
use std::{env, fs};

use aws_lc_rs::digest::{Context, SHA256, digest};
use toml::Spanned;

use super::error::Problem;
use super::{Secret, Secrets};
use crate::hex;

pub(super) struct Sources {
    folder: PathBuf,
    paths: Vec<PathBuf>,
    digest: Context,
    secrets: Secrets,
}

/// Identifies the contents of the files that a config was read from. Some of those hold secrets, of
/// which it would confirm a guess, so it is never shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Fingerprint {
    paths: Vec<PathBuf>,
    digest: Vec<u8>,
}

/// The outcome of looking up a `*_env` key and its `*_file` twin.
pub(super) enum Lookup {
    NotConfigured,
    /// The variable is unset or empty. The text says so, naming it if that is safe.
    Unset(String),
    Found(Secret),
}

impl Sources {
    pub fn beside(config: &Path) -> Self {
        let folder = config.parent().unwrap_or(Path::new("")).to_owned();
        Self {
            folder,
            paths: Vec::new(),
            digest: Context::new(&SHA256),
            secrets: Secrets::default(),
        }
    }

    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.folder.join(path)
    }

    pub fn read(&mut self, path: &Path) -> Result<String, String> {
        let bytes = fs::read(path);
        self.paths.push(path.to_owned());
        absorb(&mut self.digest, bytes.as_deref().ok());
        clean_text(&bytes.map_err(|error| error.to_string())?).map_err(String::from)
    }

    /// Reads a file that the config names. The name is not echoed: it might be a pasted secret.
    pub fn file(&mut self, key: &str, path: &Spanned<PathBuf>) -> Result<String, Problem> {
        self.read(&self.resolve(path.get_ref()))
            .map_err(|error| Problem::at(path, format!("cannot read the file of `{key}`: {error}")))
    }

    pub fn secret(
        &mut self,
        stem: &str,
        variable: Option<&Spanned<String>>,
        file: Option<&Spanned<PathBuf>>,
    ) -> Result<Lookup, Problem> {
        match (variable, file) {
            (None, None) => Ok(Lookup::NotConfigured),
            (Some(_), Some(file)) => {
                Err(Problem::at(file, format!("set `{stem}_env` or `{stem}_file`, not both")))
            }
            (Some(name), None) if is_variable_name(name.get_ref()) => {
                Ok(self.variable(name.get_ref()))
            }
            (Some(name), None) => Err(Problem::at(
                name,
                format!("`{stem}_env` must be the name of an environment variable, not its value"),
            )),
            (None, Some(file)) => match self.file(&format!("{stem}_file"), file)?.trim() {
                "" => Err(Problem::at(file, format!("the file of `{stem}_file` is empty"))),
                text => Ok(self.found(text)),
            },
        }
    }

    /// Reads a secret from the environment.
    pub fn variable(&mut self, name: &str) -> Lookup {
        self.secrets.variables.push(name.to_owned());
        match env::var(name).unwrap_or_default().trim() {
            // Some providers' keys would pass for a name, but none is in one case alone.
            "" if name.len() <= 64 && !name.contains(char::is_lowercase) => {
                Lookup::Unset(format!("{name} is not set"))
            }
            "" => Lookup::Unset("its environment variable is not set".to_owned()),
            text => self.found(text),
        }
    }

    fn found(&mut self, text: &str) -> Lookup {
        let secret = Secret::new(text.to_owned());
        self.secrets.values.push(secret.clone());
        Lookup::Found(secret)
    }

    pub fn take_secrets(&mut self) -> Secrets {
        std::mem::take(&mut self.secrets)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint {
            paths: self.paths.clone(),
            digest: self.digest.clone().finish().as_ref().into(),
        }
    }
}

impl Fingerprint {
    /// The fingerprint of the same files as they are now.
    pub fn refreshed(&self) -> Self {
        let mut digest = Context::new(&SHA256);
        for path in &self.paths {
            absorb(&mut digest, fs::read(path).as_deref().ok());
        }
        Self { paths: self.paths.clone(), digest: digest.finish().as_ref().into() }
    }
}

/// A short name for a config's own text, by which nodes can be seen to agree.
pub(super) fn hash(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..6])
}

/// Text as editors save it: UTF-8 or UTF-16, with or without a byte-order mark, any line ending.
pub fn clean_text(bytes: &[u8]) -> Result<String, &'static str> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    Ok(text.ok_or("it is not UTF-8 text")?.replace("\r\n", "\n").replace('\r', "\n"))
}

fn is_variable_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn absorb(digest: &mut Context, contents: Option<&[u8]>) {
    digest.update(&contents.map_or(u64::MAX, |bytes| bytes.len() as u64).to_le_bytes());
    digest.update(contents.unwrap_or_default());
}
