//! The binary under test.

use std::path::PathBuf;
use std::{env, fs};

/// The one that `FUSELINE_BIN` names, or else the one that cargo built with the tests.
pub fn binary() -> PathBuf {
    let Some(path) = env::var_os("FUSELINE_BIN") else {
        return env!("CARGO_BIN_EXE_fuseline").into();
    };
    // Tests start it in folders of their own, where a relative path would not find it.
    fs::canonicalize(&path).unwrap_or_else(|error| panic!("FUSELINE_BIN is {path:?}: {error}"))
}
