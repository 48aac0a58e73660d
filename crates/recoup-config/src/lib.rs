//! Loads Recoup's YAML configuration into a [`Project`].
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! let path = folder.path().join("recoup.yaml");
//! std::fs::write(&path, "pipelines: { close: { tasks: { greet: { run: echo hello } } } }")?;
//! assert!(recoup_config::load(&path)?.pipelines.contains_key("close"));
//!
//! std::fs::write(&path, "lease: 15s\nworker: 4")?;
//! let error = recoup_config::load(&path).err().unwrap();
//! assert_eq!((error.line(), error.message()), (Some(2), "unknown key `worker`; did you mean `workers`?"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(missing_docs)]

mod alerts;
mod batch;
mod cdc;
mod console;
mod destination;
mod error;
mod file_spec;
mod handlers;
mod http;
mod include;
mod kafka;
mod outbox;
mod pipeline;
mod project;
mod redact;
mod retention;
mod retry;
mod schema;
mod sql;
mod task;
mod yaml;

use std::path::{Path, PathBuf};

pub use error::ConfigError;
use recoup::{Handlers, Project, testing::Drill};
pub use schema::schema;

use crate::{
    handlers::Registry,
    yaml::{Reader, Unset},
};

type Result<T> = std::result::Result<T, ConfigError>;

/// The keys under which `${VAR}` expands.
const EXPANDED: [&str; 3] = ["store", "databases", "destinations"];

/// Loads and checks the configuration at `path`, with the variables of this process.
///
/// # Errors
/// The first mistake, with its place.
pub fn load(path: &Path) -> Result<Project> {
    load_with(path, &process_variable)
}

/// As [`load`], with `env` giving the value of each `${VAR}`.
///
/// # Errors
/// The first mistake, with its place.
pub fn load_with(path: &Path, env: &dyn Fn(&str) -> Option<String>) -> Result<Project> {
    load_checked(path, env, &Handlers::new())
}

/// As [`load`], for a configuration that names Rust code under `handler` or `process`.
///
/// # Errors
/// The first mistake, with its place.
pub fn load_with_handlers(path: &Path, handlers: &Handlers) -> Result<Project> {
    load_checked(path, &process_variable, handlers)
}

/// Loads a project that is only good for a [`Drill`]. It needs no secret, certificate or handler.
///
/// # Errors
/// The first mistake that a drill would meet, with its place. A number or a duration still needs its variable.
pub fn load_for_drill(path: &Path) -> Result<Project> {
    let (base, root) = (folder_of(path)?, include::read_all(path)?);
    let mut entries = root.entries()?;
    entries.shift_remove("console");
    let root = root.with_entries(entries).expand_or(&EXPANDED, &process_variable, Unset::Keep)?;
    let project = project::whole(&root, Registry::Absent)?.base(base);
    Drill::check(&project).map_err(|error| root.locate(&error))?;
    Ok(project)
}

fn load_checked(path: &Path, env: &dyn Fn(&str) -> Option<String>, handlers: &Handlers) -> Result<Project> {
    let base = folder_of(path)?;
    let root = include::read_all(path)?.expand(&EXPANDED, env)?;
    let root = console::expand(&root, env)?;
    project::checked(project::whole(&root, Registry::Of(handlers.clone().into()))?.base(base), &root)
}

/// Loads `store` and `lease` alone, for a command that only looks at the store and so needs no other secret.
///
/// # Errors
/// If the file is not YAML, has an unknown top-level key, or has a mistake in one of the two.
pub fn load_store_only(path: &Path) -> Result<Project> {
    let base = folder_of(path)?;
    let root = Reader::default().read(path)?.expand(&["store"], &process_variable)?;
    project::checked(project::store_only(&root)?.base(base), &root)
}

fn process_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn folder_of(path: &Path) -> Result<PathBuf> {
    let mut folder = std::path::absolute(path).map_err(|error| ConfigError::unreadable(path, error))?;
    folder.pop();
    Ok(folder)
}

/// Compiles and runs the Rust in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct Manual;
