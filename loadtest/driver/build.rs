//! A Fuseline binary that is measured, and what it is able to do.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::bedrock;
use crate::proxy::Kind;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Build {
    /// Its place on the command line, which is its place in the report.
    rank: usize,
    pub name: String,
    pub path: PathBuf,
}

/// What a workload may need, and an old build may lack.
#[derive(Clone, Copy)]
pub enum Feature {
    Keys,
    Bedrock,
}

impl Build {
    /// From arguments of the form `PATH` or `NAME=PATH`. Builds last as long as the run does, so
    /// they are leaked, which keeps references to them simple to copy.
    pub fn list(arguments: &[String]) -> Result<&'static [Self]> {
        let mut builds = Vec::<Self>::new();
        for (rank, argument) in arguments.iter().enumerate() {
            let (name, path) = match argument.split_once('=') {
                Some((name, path)) if !name.contains('/') => (name, path),
                _ if arguments.len() == 1 => ("Fuseline", argument.as_str()),
                _ => (argument.as_str(), argument.as_str()),
            };
            ensure!(!name.is_empty() && !path.is_empty(), "expected NAME=PATH: {argument}");
            let is_taken = builds.iter().any(|it| it.name == name) || Kind::is_other_name(name);
            ensure!(!is_taken, "two proxies are called {name}. Name a binary with NAME=PATH");
            builds.push(Self { rank, name: name.to_owned(), path: path.into() });
        }
        Ok(builds.leak())
    }

    pub fn has(&self, feature: Feature) -> Result<bool> {
        let mut command = Command::new(&self.path);
        command.env_clear();
        let config = NamedTempFile::new()?;
        match feature {
            Feature::Keys => command.args(["keys", "--help"]),
            Feature::Bedrock => {
                fs::write(
                    &config,
                    "[upstreams.aws]\nprovider = 'bedrock'\nregion = 'us-east-1'\n",
                )?;
                // The check contacts nobody.
                command.envs(bedrock::ENVIRONMENT).args(["check", "--config"]).arg(config.path())
            }
        };
        let output =
            command.output().with_context(|| format!("cannot run {}", self.path.display()))?;
        Ok(output.status.success())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_binary_is_called_fuseline() {
        assert_eq!(names(&["target/fuseline"]).unwrap(), ["Fuseline"]);
    }

    #[test]
    fn several_are_called_by_their_names_or_else_their_paths() {
        let names = names(&["old=a/fuseline", "b/fuseline", "./c=d/fuseline"]).unwrap();
        assert_eq!(names, ["old", "b/fuseline", "./c=d/fuseline"]);
    }

    #[test]
    fn a_name_is_used_once() {
        for arguments in [["a=x", "a=y"], ["nginx=x", "y"], ["HAProxy=x", "y"], ["=x", "y"]] {
            assert!(names(&arguments).is_err(), "{arguments:?}");
        }
    }

    fn names(arguments: &[&str]) -> Result<Vec<&'static str>> {
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        Ok(Build::list(&arguments)?.iter().map(|it| it.name.as_str()).collect())
    }
}
