//! Pages about work that waits for a pipeline or a destination which no live node has.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use recoup_store::{Queued, Tx, transact};
use tokio::sync::watch;

use crate::{
    About, IncidentFilter, Result,
    engine::{Shared, read},
    node::Peer,
    run::Shift,
};

const POLL: Duration = Duration::from_secs(5);

/// What some work waits for. It is written like `pipeline:payroll`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Pipeline(String),
    Destination(String),
}

/// Runs while the server serves. Every server watches, and the incident's lock lets only one of them page.
pub(super) async fn watch(shared: Arc<Shared>, mut shift: watch::Receiver<Shift>) {
    let mut seen_since = HashMap::new();
    let watching = async {
        loop {
            tokio::time::sleep(POLL.min(shared.project.lease)).await;
            if let Err(error) = look(&shared, &mut seen_since).await {
                tracing::warn!("looking for work that no node can take: {error}");
            }
        }
    };
    tokio::select! {
        _ = watching => {}
        _ = shift.wait_for(|shift| *shift != Shift::Serving) => {}
    }
}

async fn look(shared: &Shared, seen_since: &mut HashMap<String, Instant>) -> Result<()> {
    let open = IncidentFilter::unresolved();
    // The incidents come first, so that one which another server opens meanwhile is not taken to be over.
    let (open, unmet) = read!(shared, |tx| Ok((tx.incidents(&open).await?, unmet_needs(shared, tx).await?)))?;
    let unmet: HashMap<_, _> = unmet.into_iter().map(|need| (need.to_string(), need)).collect();
    seen_since.retain(|name, _| unmet.contains_key(name));
    for (name, need) in &unmet {
        let since = seen_since.entry(name.clone()).or_insert_with(|| {
            tracing::warn!("{}", need.summary());
            Instant::now()
        });
        let is_open = open.iter().any(|incident| incident.about == About::Unserved(name.clone()));
        if since.elapsed() >= shared.pace().absence && !is_open {
            shared.raise_unless_open(About::Unserved(name), &need.summary()).await?;
        }
    }
    for incident in &open {
        if let About::Unserved(name) = &incident.about
            && !unmet.contains_key(name)
        {
            let words = format!("No work lacks a node with the {} any more.", name.replacen(':', " ", 1));
            transact!(shared.store.repeatable(), |tx| shared.resolve_if_open(tx, About::Unserved(name), &words).await)?;
            shared.new_events.send_replace(());
        }
    }
    Ok(())
}

async fn unmet_needs(shared: &Shared, tx: &mut Tx) -> Result<BTreeSet<Need>> {
    let mut pipelines: BTreeSet<_> = tx.active_runs().await?.into_iter().map(|run| run.pipeline).collect();
    for which in [Queued::Ready, Queued::Waiting] {
        pipelines.extend(tx.queued_pipelines(which).await?);
    }
    let pipelines = pipelines.into_iter().filter(|name| !shared.checked.plans.contains_key(name));
    let destinations = tx.busy_destinations().await?.into_iter().filter(|name| shared.checked.outlet(name).is_err());
    let mut needs: BTreeSet<_> = pipelines.map(Need::Pipeline).chain(destinations.map(Need::Destination)).collect();
    if !needs.is_empty() {
        let peers = shared.peers(tx).await?;
        needs.retain(|need| !peers.iter().any(|peer| peer.is_live && need.is_met_by(peer)));
    }
    Ok(needs)
}

impl Need {
    fn is_met_by(&self, peer: &Peer) -> bool {
        match self {
            Self::Pipeline(name) => peer.profile.pipelines.contains_key(name),
            Self::Destination(name) => peer.profile.destinations.contains(name),
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::Pipeline(name) => format!(
                "Runs wait for the pipeline `{name}`, which no live node has. Start a server that has it, or cancel them."
            ),
            Self::Destination(name) => {
                format!("Items wait for the destination `{name}`, which no live node has. Start a server that has it.")
            }
        }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pipeline(name) => write!(f, "pipeline:{name}"),
            Self::Destination(name) => write!(f, "destination:{name}"),
        }
    }
}
