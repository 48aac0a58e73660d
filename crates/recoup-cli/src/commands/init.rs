//! `recoup init`: a starter project.

use std::{fs, io::Write, path::Path};

use serde_json::json;

use crate::{
    exit::{Exit, Failure, Result},
    session::{DEFAULT_CONFIG, Session, quoted},
};

pub(super) fn init(session: &mut Session, folder: &Path) -> Result {
    let files = [
        (DEFAULT_CONFIG, include_str!("../../templates/init/recoup.yaml")),
        ("payouts.csv", include_str!("../../templates/init/payouts.csv")),
        ("recoup.schema.json", &format!("{:#}\n", recoup_config::schema()?)),
    ];
    write_project(session, folder, &files)?;
    let [config, sample, schema] = files.map(|(name, _)| folder.join(name).display().to_string());
    let words = format!("Wrote {config}, {sample}, and {schema} for your editor. To try it:");
    session.out.either(&json!({ "files": [config, sample, schema] }), &words);
    if folder != Path::new(".") {
        session.out.command(&change_to(folder));
    }
    ["recoup check", "recoup run payouts", "recoup drill payouts --down bank=3h"]
        .iter()
        .for_each(|command| session.out.command(command));
    Ok(Exit::Success)
}

/// Writes all of `files`, or none if one is there already.
pub(super) fn write_project(session: &Session, folder: &Path, files: &[(&str, &str)]) -> Result<()> {
    if session.config.is_some() {
        return Err(Failure::usage(format!("this command writes {DEFAULT_CONFIG}; give it a folder in place of -c")));
    }
    if let Some(path) = files.iter().map(|(name, _)| folder.join(name)).find(|path| path.symlink_metadata().is_ok()) {
        return Err(Failure::usage(format!("{} exists, so nothing was written; name another folder", path.display())));
    }
    for (name, text) in files {
        let path = folder.join(name);
        let written = fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::File::create_new(&path)?.write_all(text.as_bytes()));
        written.map_err(|error| {
            Failure::failed(format!("cannot write {}: {error}; name another folder", path.display()))
        })?;
    }
    Ok(())
}

/// The command that goes to `folder`.
pub(super) fn change_to(folder: &Path) -> String {
    format!("cd {}", quoted(&folder.to_string_lossy()))
}
