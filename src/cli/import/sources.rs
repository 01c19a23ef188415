//! Reads a LiteLLM config and the files that it includes, in the order in which LiteLLM merges them.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::Read as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail, ensure};
use serde_json::{Map, Value};

use super::report::printable;
use super::{secrets, yaml};
use crate::config::clean_text;

pub struct Document {
    /// `None` for the main file.
    pub included_as: Option<String>,
    pub settings: Map<String, Value>,
}

pub fn read(main: &Path) -> anyhow::Result<Vec<Document>> {
    let (mut documents, mut seen, mut size) = (Vec::new(), HashSet::new(), 0);
    // Each file comes with those that led to it.
    let mut queue = VecDeque::from([(main.to_owned(), Vec::<PathBuf>::new())]);
    while let Some((path, mut includers)) = queue.pop_front() {
        let name = printable(&path.to_string_lossy());
        let is_included = !includers.is_empty();
        let identity = path.canonicalize().unwrap_or_else(|_| path.clone());
        ensure!(!includers.contains(&identity), "{name} includes itself; break the cycle");
        if !seen.insert(identity.clone()) {
            continue;
        }
        // A pipe would make the import wait for ever.
        ensure!(!is_included || path.is_file(), "cannot include {name}: there is no such file");
        let text = read_text(&path).with_context(|| format!("cannot read {name}"))?;
        let mut settings = yaml::parse(&name, &text)?;
        size += serde_json::to_vec(&settings)?.len();
        ensure!(size <= yaml::MAX_EXPANDED_BYTES, "{name}: the config is too large");

        includers.push(identity);
        for entry in includes(&name, settings.shift_remove("include"))? {
            // LiteLLM looks beside the including file, and then beside the main one.
            let [near, far] = [path.as_path(), main].map(|it| it.with_file_name("").join(&entry));
            let found = if near.exists() || !far.exists() { near } else { far };
            queue.push_back((found, includers.clone()));
            ensure!(seen.len() + queue.len() <= MAX_FILES, "{name}: too many included files");
        }
        documents.push(Document { included_as: is_included.then_some(name), settings });
    }
    Ok(documents)
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 4 MiB");
    clean_text(&bytes).map_err(|cause| anyhow!(cause))
}

fn includes(name: &str, value: Option<Value>) -> anyhow::Result<Vec<String>> {
    match value.map_or(Ok(Vec::<String>::new()), serde_json::from_value) {
        Ok(paths) if !paths.iter().any(|path| secrets::may_be_in(path)) => Ok(paths),
        _ => bail!("{name}: `include` must be a list of file names"),
    }
}

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_FILES: usize = 500;
