//! `prune`.

use recoup::{PruneReport, counted};

use crate::{
    exit::{Exit, Result},
    output::say_warning,
    session::Session,
};

pub(super) async fn prune(session: &mut Session) -> Result {
    // With only its store, a project would have the default retention, and prune what the user keeps.
    let project = session.project()?;
    let report = match project.has_store() {
        true => session.connect(project).await?.prune().await?,
        false => PruneReport::default(),
    };
    let counts = [
        (report.runs, "the details of ", "run"),
        (report.logs, "the logs of ", "run"),
        (report.bodies, "the bodies of ", "item"),
        (report.events, "", "event"),
        (report.alerts, "", "alert"),
        (report.incidents, "", "incident"),
        (report.inbox, "", "inbox row"),
        (report.audit, "", "operator command"),
    ];
    let pruned = counts.iter().filter(|(count, ..)| *count > 0);
    let text = match &pruned.map(|(count, part, noun)| format!("{part}{}", counted(*count, noun))).collect::<Vec<_>>()[..]
    {
        [] => "Nothing is due to be pruned.".to_owned(),
        pruned => format!("Pruned {}.", pruned.join(", ")),
    };
    session.out.either(&report, &text);
    session.out.flush();
    report.warnings.iter().for_each(|warning| say_warning(warning));
    Ok(if report.warnings.is_empty() { Exit::Success } else { Exit::NotFinished })
}
