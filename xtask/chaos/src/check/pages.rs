//! Judges what the person on call was told.

use std::collections::{BTreeMap, HashSet};

use super::Verdict;
use crate::history::History;

const FAILED_RUNS: &str = "pipeline:settlement";

/// Failed runs, which nobody mends, page once between them. An outage pages once and is called off. Nothing else pages.
pub(super) fn one_page(history: &History, verdict: &mut Verdict) {
    let (mut seen, mut incidents) = (HashSet::new(), BTreeMap::<_, Vec<&str>>::new());
    for page in history.pages.iter().filter(|page| seen.insert(page.id)) {
        incidents.entry((page.cause.as_str(), page.incident)).or_default().push(&page.action);
    }
    for ((cause, incident), actions) in &incidents {
        let holds = match *cause {
            FAILED_RUNS => *actions == ["open"],
            _ => cause.starts_with("outage:") && *actions == ["open", "resolve"],
        };
        verdict.require(holds, format_args!("incident {incident} about `{cause}` sent {actions:?}"));
    }
    let failed = history.jobs.values().filter(|job| job.state() == "failed").count();
    let paged = incidents.keys().filter(|(cause, _)| *cause == FAILED_RUNS).count();
    verdict.require(paged == failed.min(1), format_args!("{failed} failed runs made {paged} pages"));
}
