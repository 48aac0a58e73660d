//! `nodes`.

use recoup::{NodeState, NodeSummary, counted};

use crate::{
    exit::{Exit, Result},
    output::{Cell, Listed, Listing, Tone, words},
    session::Session,
};

/// More runs than this are only counted. `--json` has them all.
const MOST_RUNS_NAMED: usize = 2;

pub(super) async fn nodes(session: &mut Session) -> Result {
    let nodes = session.read().await?.nodes().await?;
    Listing::newest(&mut session.out, &nodes, usize::MAX);
    Ok(Exit::Success)
}

impl Listed for NodeSummary {
    const PLURAL: &str = "nodes";
    const HEADING: &[&str] = &["host", "pid", "version", "role", "state", "since", "last heartbeat", "drives"];

    fn cells(&self) -> Vec<Cell> {
        let mut drives = match self.runs.len() {
            ..=MOST_RUNS_NAMED => self.runs.clone(),
            many => vec![counted(many as u64, "run")],
        };
        drives.extend_from_slice(&self.duties);
        let state = Cell::from(self.state.as_str());
        vec![
            Cell::from(&self.host),
            Cell::from(self.pid.to_string()).right(),
            Cell::from(&self.version),
            Cell::from(self.role.as_str()),
            if self.state == NodeState::Live { state } else { state.toned(Tone::Notable) },
            words::time(self.since).into(),
            words::time(self.last_heartbeat).into(),
            drives.join(", ").into(),
        ]
    }
}
