//! `include`: merges other files' named things into the main file's tree.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};

use crate::{
    ConfigError, Result,
    yaml::{Entries, Node, Reader},
};

const SECTIONS: [&str; 5] = ["databases", "policies", "presets", "destinations", "pipelines"];
const MOST_FILES: usize = 1000;
const DEEPEST: usize = 16;

struct Merger<'a> {
    /// The main file's folder, as the user wrote it.
    folder: &'a Path,
    reader: Reader,
    /// For each of [`SECTIONS`], where it first stands and all of its entries.
    sections: [(Option<Node>, Entries); SECTIONS.len()],
    /// The files that are being read, outermost first.
    open: Vec<PathBuf>,
    seen: HashSet<PathBuf>,
}

/// The tree of the file at `path`, with all that it includes.
pub(crate) fn read_all(path: &Path) -> Result<Node> {
    let mut reader = Reader::default();
    let root = reader.read(path)?;
    let (folder, open) = (path.parent().unwrap_or(path), vec![identity(path)?]);
    let mut merger = Merger { folder, reader, sections: Default::default(), open, seen: HashSet::new() };
    let mut entries = root.entries()?;
    merger.merge(&root)?;
    for (key, (first, all)) in SECTIONS.into_iter().zip(merger.sections) {
        entries.extend(first.map(|first| (key.into(), first.with_entries(all))));
    }
    Ok(root.with_entries(entries))
}

impl Merger<'_> {
    fn merge(&mut self, file: &Node) -> Result<()> {
        for (key, (first, all)) in SECTIONS.into_iter().zip(&mut self.sections) {
            let Some(section) = file.child(key).filter(|section| !section.is_null()) else { continue };
            first.get_or_insert_with(|| section.clone());
            for (name, value) in section.entries()? {
                if let Some(earlier) = all.insert(name.clone(), value.clone()) {
                    return Err(value.key_error(format!("`{key}` has `{name}` already, at {}", earlier.origin())));
                }
            }
        }
        let Some(include) = file.child("include") else { return Ok(()) };
        include.list(|item| self.matching(item)?.iter().try_for_each(|path| self.include(path, item))).map(drop)
    }

    fn include(&mut self, path: &Path, item: &Node) -> Result<()> {
        let id = identity(path)?;
        if self.open.contains(&id) {
            return Err(item.error(format!("the files form a cycle: {} leads back to itself", path.display())));
        }
        if !self.seen.insert(id.clone()) {
            return Ok(());
        }
        if self.seen.len() > MOST_FILES || self.open.len() > DEEPEST {
            return Err(item.error(format!("past the limit of {MOST_FILES} files, nested {DEEPEST} deep")));
        }
        let file = self.reader.read(path).map_err(|error| match error.line() {
            Some(_) => error,
            None => item.error(error.message()),
        })?;
        file.fields(|file| {
            file.allow(&SECTIONS);
            file.allow(&["include"]);
            Ok(())
        })?;
        self.open.push(id);
        self.merge(&file)?;
        self.open.pop();
        Ok(())
    }

    /// The files that a path or pattern names, in name order. A pattern leaves out the file that it stands in.
    fn matching(&self, item: &Node) -> Result<Vec<PathBuf>> {
        let pattern = item.text()?;
        let literal = self.folder.join(&pattern);
        if literal.is_file() {
            return Ok(vec![literal]);
        }
        let full = Path::new(&Pattern::escape(&self.folder.to_string_lossy())).join(&pattern);
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let found = glob::glob_with(&full.to_string_lossy(), options).map_err(|error| item.error(error.msg))?;
        let mut paths = found.collect::<std::result::Result<Vec<_>, _>>().map_err(|error| item.error(error))?;
        paths.retain(|path| path.is_file() && identity(path).ok().as_ref() != self.open.last());
        if paths.is_empty() {
            return Err(item.error(format!("no file matches `{}`", literal.display())));
        }
        Ok(paths)
    }
}

fn identity(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(|error| ConfigError::unreadable(path, error))
}
