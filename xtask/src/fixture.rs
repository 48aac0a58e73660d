//! `cargo xtask fixture`: dumps a populated store of the present format, for the tests of later ones.

use crate::{
    command::{self, Result},
    install,
};

pub(crate) fn run() -> Result {
    install::ensure_postgres()?;
    let mut cargo = command::cargo();
    cargo.args(["test", "--locked", "--workspace", "--test", "engine", "formats::a_fresh_dump"]);
    command::run(
        cargo.env("RECOUP_WRITE_FIXTURES", concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/recoup/tests/fixtures")),
    )
}
