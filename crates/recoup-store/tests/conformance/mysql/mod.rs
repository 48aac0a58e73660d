//! Where MySQL and MariaDB differ from the others.

mod sessions;
mod values;

use recoup_core::{Error, Result};

#[track_caller]
fn refused<T>(result: Result<T>, words: &str) -> Error {
    let Err(error) = result else { panic!("no error says {words:?}") };
    assert!(error.message().contains(words), "no {words:?} in: {error}");
    error
}
