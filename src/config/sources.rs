//! Everything that a config is read from: its file, the files that it names, and the environment.

use std::path::{Path, PathBuf};
use std::{env, fs};

use aws_lc_rs::digest::{Context, SHA256, digest};
use encoding_rs::{Encoding, UTF_8};

use super::error::Problem;
use super::spanned::Spanned;
use super::{Secret, Secrets};

pub(super) struct Sources {
    folder: PathBuf,
    paths: Vec<PathBuf>,
    digest: Context,
    secrets: Secrets,
}

/// Identifies the contents of the files that a config was read from. It is never shown, because
/// it could confirm a guess at a secret in one of them.
#[derive(Clone, PartialEq, Eq)]
pub struct Fingerprint {
    paths: Vec<PathBuf>,
    digest: Vec<u8>,
}

/// The outcome of looking up a `*_env` key and the matching `*_file` key.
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
        add_to_digest(&mut self.digest, bytes.as_deref().ok());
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
            // Some providers' keys look like a variable's name, but all have lower-case letters.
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
            add_to_digest(&mut digest, fs::read(path).as_deref().ok());
        }
        Self { paths: self.paths.clone(), digest: digest.finish().as_ref().into() }
    }
}

/// A short hash of a config's own text, which shows whether nodes have the same config.
pub(super) fn hash(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..6])
}

/// Decodes text as editors save it: UTF-8, or UTF-16 with a byte-order mark, with any line ending.
pub fn clean_text(bytes: &[u8]) -> Result<String, &'static str> {
    // A tool that knows no UTF-16 may have appended a one-byte newline.
    let is_utf16 = Encoding::for_bom(bytes).is_some_and(|(encoding, _)| encoding != UTF_8);
    match UTF_8.decode(if is_utf16 { &bytes[..bytes.len() & !1] } else { bytes }) {
        (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        (_, _, true) => Err("it is not UTF-8 text"),
    }
}

fn is_variable_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn add_to_digest(digest: &mut Context, contents: Option<&[u8]>) {
    digest.update(&contents.map_or(u64::MAX, |bytes| bytes.len() as u64).to_le_bytes());
    digest.update(contents.unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_decoded_by_its_byte_order_mark_and_damaged_text_is_refused() {
        for bytes in [
            &b"\xef\xbb\xbf\xc3\xa9\r\n"[..],
            b"\xfe\xff\0\xe9\0\r",
            b"\xff\xfe\xe9\0\n\0",
            b"\xff\xfe\xe9\0\n\0\n",
        ] {
            assert_eq!(clean_text(bytes).as_deref(), Ok("é\n"), "{bytes:?}");
        }
        assert!(clean_text(b"\xe9\n").is_err() && clean_text(b"\xff\xfe\0\xd8a\0").is_err());
    }
}
