//! Codex takes no base URL from the environment. Its `-c` flags win over its config files.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::fs::{OpenOptionsExt as _, PermissionsExt as _};
use std::path::{self, Path};

use super::environment::{ENVELOPE, Variables};
use super::launcher;

/// The command, with the gateway as Codex's provider if it starts Codex.
pub fn redirect(command: &[OsString], url: &str) -> Vec<OsString> {
    let mut command = command.to_vec();
    if let Some(index) = launcher::position(&command, &["codex", "codex.js"]) {
        command.splice(index + 1..index + 1, flags(url).map(OsString::from));
    }
    command
}

/// Puts a wrapper ahead of the `codex` on the `PATH`, if there is one, for scripts that call it.
pub fn wrap_on_path(variables: &mut Variables, url: &str, folder: &Path) -> io::Result<()> {
    let Some(search) = variables.get_mut(OsStr::new("PATH")) else { return Ok(()) };
    let is_program = |path: &path::PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let Some(real) = env::split_paths(search).map(|it| it.join("codex")).find(is_program) else {
        return Ok(());
    };
    let words =
        [path::absolute(real)?.to_string_lossy().into_owned()].into_iter().chain(flags(url));
    let quoted: Vec<_> = words.map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();

    let bin = folder.join("bin");
    fs::create_dir(&bin)?;
    let mut file =
        File::options().write(true).create_new(true).mode(0o700).open(bin.join("codex"))?;
    writeln!(file, "#!/bin/sh\nexec {} \"$@\"", quoted.join(" "))?;
    let folders = [bin].into_iter().chain(env::split_paths(search));
    *search = env::join_paths(folders).map_err(io::Error::other)?;
    Ok(())
}

fn flags(url: &str) -> [String; 4] {
    let provider = format!(
        r#"model_providers.fuseline={{name="Fuseline",base_url="{url}/v1",wire_api="responses",env_key="{ENVELOPE}"}}"#
    );
    ["-c".into(), "model_provider=fuseline".into(), "-c".into(), provider]
}
