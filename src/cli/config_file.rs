//! Which config a command reads: the one that `--config` names, or else `gateway.toml`, or else the
//! built-in one, so that a new user can start in an empty folder.

use std::io::{self, Write as _};
use std::path::Path;

use crate::config::{Config, ConfigError};

pub struct ConfigFile<'a> {
    pub named: Option<&'a Path>,
}

impl ConfigFile<'_> {
    pub fn path(&self) -> &Path {
        self.named.unwrap_or(Path::new("gateway.toml"))
    }

    /// A file that was asked for by name is never replaced: its absence is an error.
    pub fn is_absent(&self) -> bool {
        let not_found = |error: io::Error| error.kind() == io::ErrorKind::NotFound;
        self.named.is_none() && self.path().symlink_metadata().is_err_and(not_found)
    }

    /// For commands that may create a gateway's state folder.
    pub fn load_or_built_in(&self) -> Result<Config, ConfigError> {
        if !self.is_absent() {
            return Config::load(self.path());
        }
        let _ = writeln!(io::stderr(), "There is no gateway.toml here; using the built-in config.");
        Config::built_in(self.path())
    }

    /// For commands that need a gateway's existing keys. In the wrong folder they must say so, and
    /// not make new ones.
    pub fn load_existing(&self) -> Result<Config, ConfigError> {
        let built_in = self.is_absent().then(|| Config::built_in(self.path())).transpose()?;
        let in_use = built_in.filter(|config| config.server.state_dir.is_dir());
        in_use.map_or_else(|| Config::load(self.path()), Ok)
    }
}
