//! The reads with which each run's driver begins and its caller ends. Runs that do so at the same time share them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures_util::FutureExt;
use recoup_store::{Backlog, Queue, Run, Sight, Together, Tx};

use super::lease_name;
use crate::{
    Error, Result, RunFilter,
    engine::{Shared, read},
    host,
};

/// So many of a pipeline's newest unfinished runs are looked at for a report's notes.
const MOST_UNFINISHED: usize = 6;

#[derive(Default)]
pub(crate) struct Lookouts {
    sights: Together<String, Option<Sight>>,
    glances: Together<String, Option<Glance>>,
}

/// A run, and what a report says of all around it, as of one moment.
pub(super) struct Glance {
    pub sight: Sight,
    pub around: Arc<Around>,
}

#[derive(Default)]
pub(super) struct Around {
    /// Whether there is an alert to deliver, a retry to tell of, or an incident to tend.
    pub has_news: bool,
    pub alerts: Backlog,
    /// For each pipeline, unfinished runs that nobody drives.
    pub undriven: HashMap<String, Vec<Run>>,
    pub paused: Vec<String>,
    /// The destinations that items wait for.
    pub busy: Vec<String>,
}

impl Shared {
    pub(super) async fn sight(self: &Arc<Self>, id: &str) -> Result<Sight> {
        let sights = &self.lookouts.sights;
        let sight = sights.ask(self, id.to_owned(), |shared, ids| shared.read_sights(ids).boxed()).await?;
        self.found(id, sight).await
    }

    pub(super) async fn glance(self: &Arc<Self>, id: &str) -> Result<Glance> {
        let glances = &self.lookouts.glances;
        let glance = glances.ask(self, id.to_owned(), |shared, ids| shared.read_glances(ids).boxed()).await?;
        self.found(id, glance).await
    }

    async fn found<T>(&self, id: &str, read: Option<T>) -> Result<T> {
        match read {
            Some(read) => Ok(read),
            None => Err(self.unknown_run(id).await.unwrap_or_else(|error: Error| error)),
        }
    }

    async fn read_sights(&self, ids: &[String]) -> Result<Vec<Option<Sight>>> {
        read!(self, |tx| tx.sights(ids).await)
    }

    async fn read_glances(&self, ids: &[String]) -> Result<Vec<Option<Glance>>> {
        read!(self, snapshot, |tx| {
            let sights = tx.sights(ids).await?;
            let pipelines = sights.iter().flatten().map(|sight| sight.run.pipeline.clone()).collect();
            let around = Arc::new(self.look_around(tx, pipelines).await?);
            let glance = |sight: Option<Sight>| Some(Glance { sight: sight?, around: Arc::clone(&around) });
            Ok(sights.into_iter().map(glance).collect())
        })
    }

    async fn look_around(&self, tx: &mut Tx, pipelines: BTreeSet<String>) -> Result<Around> {
        let mut around =
            Around { has_news: tx.has_news().await?, busy: tx.busy_destinations().await?, ..Around::default() };
        if around.has_news {
            around.alerts = tx.backlog(Queue::Alerts, &self.topics(Queue::Alerts, |_| true), None).await?;
        }
        for name in self.checked.outlets.keys() {
            around.paused.extend(tx.destination_orders(name).await?.paused.then(|| name.clone()));
        }
        for pipeline in pipelines {
            let (of, limit) = (Some(pipeline.clone()), Some(MOST_UNFINISHED));
            let mut runs =
                tx.runs(&RunFilter { pipeline: of, unfinished: true, limit, ..RunFilter::default() }).await?;
            let mut held = tx.holdings(&runs.iter().map(|run| lease_name(&run.id)).collect::<Vec<_>>()).await?;
            held.retain(|held| held.is_live && host::is_alive(&held.process));
            runs.retain(|run| held.iter().all(|held| held.name != lease_name(&run.id)));
            around.undriven.insert(pipeline, runs);
        }
        Ok(around)
    }
}
