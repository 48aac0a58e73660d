//! Files of certificates and keys.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// A bundle of every public authority is a twentieth of this.
const LARGEST: u64 = 4 << 20;

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(LARGEST + 1).read_to_end(&mut bytes)? as u64 > LARGEST {
        return Err(io::Error::other("it is larger than the limit of 4 MiB"));
    }
    Ok(bytes)
}
