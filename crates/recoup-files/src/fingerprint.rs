//! Digests of whole files, taken as they are read, to tell later whether an input has changed.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use recoup_core::{Error, Result};
use xxhash_rust::xxh3::Xxh3Default;

use crate::paths;

/// Each file's digest, by name.
pub(crate) type Digests = BTreeMap<String, String>;

/// Names a file that has changed, or has been added, since [`Reader::finish`](crate::Reader::finish) gave `fingerprint`.
///
/// Files that are gone, or whose bytes are the same, do not count.
///
/// # Errors
/// If a file cannot be read, or `fingerprint` is not one.
pub fn changed_since(base: &Path, pattern: &str, fingerprint: &str) -> Result<Option<String>> {
    let before = parse(fingerprint)?;
    for input in paths::matching(base, pattern)? {
        let Some(digest) = before.get(&input.name) else { return Ok(Some(input.name)) };
        match digest_of(&input.path) {
            Ok(now) if now == *digest => {}
            Ok(_) => return Ok(Some(input.name)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(unreadable(&input.name, &error)),
        }
    }
    Ok(None)
}

/// The fingerprint that reading the files would give now.
///
/// # Errors
/// If no file matches, or one cannot be read.
pub fn fingerprint(base: &Path, pattern: &str) -> Result<String> {
    let mut digests = Digests::new();
    for input in paths::at_least_one(base, pattern)? {
        let digest = digest_of(&input.path).map_err(|error| unreadable(&input.name, &error))?;
        digests.insert(input.name, digest);
    }
    serde_json::to_string(&digests).map_err(Error::failed)
}

/// One fingerprint of all the files in several.
pub(crate) fn join(fingerprints: &[String]) -> Result<String> {
    let mut all = Digests::new();
    for fingerprint in fingerprints {
        for (name, digest) in parse(fingerprint)? {
            if *all.entry(name.clone()).or_insert_with(|| digest.clone()) != digest {
                return Err(Error::failed(format!("{name}: the input changed while it was being read")));
            }
        }
    }
    serde_json::to_string(&all).map_err(Error::failed)
}

fn parse(fingerprint: &str) -> Result<Digests> {
    serde_json::from_str(fingerprint).map_err(|_| Error::failed("the stored fingerprint is not one of files"))
}

fn digest_of(path: &Path) -> io::Result<String> {
    let mut tap = Tap::open(path)?;
    io::copy(&mut tap, &mut io::sink()).map(|_| tap.digest())
}

fn unreadable(name: &str, error: &io::Error) -> Error {
    Error::failed(format!("{name}: cannot be read: {error}"))
}

/// An open file that digests what is read from it. Clones share the file, so one can watch while another is read.
#[derive(Clone)]
pub(crate) struct Tap {
    #[cfg(feature = "workbooks")]
    pub size: u64,
    state: Arc<Mutex<State>>,
}

struct State {
    file: File,
    hasher: Xxh3Default,
    read: u64,
}

impl Tap {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self {
            #[cfg(feature = "workbooks")]
            size: file.metadata()?.len(),
            state: Arc::new(Mutex::new(State { file, hasher: Xxh3Default::new(), read: 0 })),
        })
    }

    pub(crate) fn bytes_read(&self) -> u64 {
        self.state().read
    }

    pub(crate) fn digest(&self) -> String {
        format!("{:032x}", self.state().hasher.digest128())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Read for Tap {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.state();
        let count = state.file.read(buffer)?;
        state.hasher.update(&buffer[..count]);
        state.read += count as u64;
        Ok(count)
    }
}
