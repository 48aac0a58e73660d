//! What editors and shells complete from.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::{
    args::Cli,
    exit::{Exit, Result},
    session::Session,
};

pub(super) fn schema(session: &mut Session) -> Result {
    session.out.json(&recoup_config::schema()?);
    Ok(Exit::Success)
}

pub(super) fn completions(session: &mut Session, shell: Shell) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "recoup", &mut script);
    let script = String::from_utf8_lossy(&script);
    session.out.either(&json!({ "script": script }), script.trim_end());
    Ok(Exit::Success)
}
