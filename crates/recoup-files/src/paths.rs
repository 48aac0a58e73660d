//! Finds the files that a pattern names.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use recoup_core::{Error, Result};

/// A file, with the name that messages and skip records give it.
#[derive(Debug, Clone)]
pub(crate) struct Input {
    pub name: String,
    pub path: PathBuf,
}

/// The files that exist now, in name order.
pub(crate) fn matching(base: &Path, pattern: &str) -> Result<Vec<Input>> {
    let literal = base.join(pattern);
    if literal.is_file() {
        return Ok(vec![Input { name: pattern.to_owned(), path: literal }]);
    }
    let refuse = |cause: &dyn std::fmt::Display| Error::failed(format!("cannot list `{pattern}`: {cause}"));
    let base = std::path::absolute(base.join(".")).map_err(|error| refuse(&error))?;
    let full = Path::new(&Pattern::escape(&base.to_string_lossy())).join(pattern);
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let mut inputs = Vec::new();
    for path in glob::glob_with(&full.to_string_lossy(), options).map_err(|error| refuse(&error.msg))? {
        let path = path.map_err(|error| refuse(&error))?;
        // Excel keeps `~$name.xlsx` beside a workbook that is open.
        let is_lock = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"~$"));
        if path.is_file() && !is_lock {
            let name = path.strip_prefix(&base).unwrap_or(&path).to_string_lossy().into_owned();
            inputs.push(Input { name, path });
        }
    }
    inputs.sort_by(|a, b| a.path.cmp(&b.path));
    inputs.dedup_by(|a, b| a.path == b.path);
    Ok(inputs)
}

/// The same, where none is an error.
pub(crate) fn at_least_one(base: &Path, pattern: &str) -> Result<Vec<Input>> {
    let inputs = matching(base, pattern)?;
    if inputs.is_empty() { Err(no_match(base, pattern)) } else { Ok(inputs) }
}

/// Says why `pattern` gave no file.
fn no_match(base: &Path, pattern: &str) -> Error {
    let path = base.join(pattern);
    Error::failed(match path.metadata() {
        Ok(found) if found.is_dir() => {
            format!("`{}` is a folder; name a file, or a pattern such as `*.csv`", path.display())
        }
        Ok(_) => format!("`{}` is not a regular file, so it cannot be read again after a restart", path.display()),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => format!("no file matches `{}`", path.display()),
        Err(error) => format!("cannot open `{}`: {error}", path.display()),
    })
}
