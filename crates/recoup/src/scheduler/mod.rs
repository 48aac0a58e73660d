//! The server: it fires schedules, watches deadlines, and drives every run that nobody else does.
//!
//! All that it knows is in the store, so any number of servers can share one, and a new one goes on after a crash. It
//! never resumes: a failed or cancelled run stays so until a person says otherwise.

mod backfill;
mod crew;
mod fires;
mod hiring;
mod unserved;

use std::{sync::Arc, time::Duration};

pub use backfill::Backfill;
use crew::Crew;
use fires::Fires;
pub use fires::ScheduleSummary;
use tokio::{sync::watch, task::JoinSet};

use crate::{
    Engine, NodeRole, Result,
    engine::{Shared, read},
    run::{RUN_LEASES, Shift},
};

/// How often it looks at the store for what other processes have done.
const POLL: Duration = Duration::from_millis(500);

/// A scheduler, workers and a dispatcher at work. Dropping it stops the first two as a crash would.
///
/// ```
/// use std::time::Duration;
///
/// use recoup::{Action, Engine, Pipeline, Project, Schedule, Task};
///
/// # #[tokio::main] async fn main() -> recoup::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// let nightly = Pipeline::new().schedule(Schedule::new("30 2 * * *")?).task("close", Task::new(Action::Noop));
/// let engine = Engine::connect(Project::new("sqlite:books.db").base(folder.path()).pipeline("close", nightly)).await?;
/// let server = engine.serve().await?;
/// // … until the process is told to stop.
/// server.stop(Duration::from_secs(25)).await;
/// engine.close().await;
/// # Ok(()) }
/// ```
pub struct Server {
    engine: Engine,
    shift: watch::Sender<Shift>,
    loops: JoinSet<()>,
}

impl Engine {
    /// Starts the scheduler, the workers and the dispatcher in the background.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn serve(&self) -> Result<Server> {
        let (shift, mut loops) = (watch::Sender::new(Shift::Serving), JoinSet::new());
        self.0.take_role(NodeRole::Server).await?;
        let fires = Fires::register(&self.0).await?;
        self.0.store.wait_out_outages(true);
        loops.spawn(unserved::watch(Arc::clone(&self.0), shift.subscribe()));
        loops.spawn(Crew::new(Arc::clone(&self.0), shift.subscribe()).work());
        loops.spawn(keep_time(Arc::clone(&self.0), fires, shift.subscribe()));
        self.start_pruning();
        loops.spawn(crate::batch::partition::help(Arc::clone(&self.0), shift.subscribe()));
        self.start_dispatcher();
        Ok(Server { engine: self.clone(), shift, loops })
    }
}

impl Server {
    /// The engine that it serves.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Leaves the work to another server, such as one with a newer configuration, and interrupts nothing.
    ///
    /// It stops firing and sending, and lets go of each run once none of its attempts is under way.
    pub async fn hand_over(&self) {
        self.shift.send_replace(Shift::HandingOver);
        self.engine.stop_dispatcher().await;
        let released = async {
            self.engine.0.take_role(NodeRole::Retiring).await?;
            self.engine.0.node().await?.release_all_but(RUN_LEASES).await
        };
        if let Err(error) = released.await {
            tracing::warn!("cannot hand the destinations over yet: {error}");
        }
    }

    /// Waits until it has let go of every run, as it does after [`Server::hand_over`].
    pub async fn handed_over(&mut self) {
        while self.loops.join_next().await.is_some() {}
    }

    /// Starts no more tasks, and gives those under way `grace` to end. The rest are stopped, and count as after a crash.
    pub async fn stop(mut self, grace: Duration) {
        self.shift.send_replace(Shift::Finishing);
        let has_ended = tokio::time::timeout(grace, self.handed_over()).await.is_ok();
        self.engine.0.store.wait_out_outages(false);
        if !has_ended {
            self.shift.send_replace(Shift::Leaving);
            self.handed_over().await;
        }
    }
}

/// Fires schedules and deadlines. It runs apart from the crew, so that no run can make it late.
async fn keep_time(shared: Arc<Shared>, mut fires: Fires, mut shift: watch::Receiver<Shift>) {
    let mut orders = shared.new_orders.subscribe();
    while *shift.borrow_and_update() == Shift::Serving {
        if fires.fire(&shared).await {
            shared.new_runs.send_replace(());
        }
        let deadline = shared.watch_deadlines().await.inspect_err(|error| tracing::warn!("deadlines: {error}"));
        tokio::select! {
            () = shared.clock.sleep(fires.next().into_iter().chain(deadline.ok().flatten()).min(), POLL) => {}
            _ = orders.changed() => {}
            _ = shift.changed() => {}
        }
    }
}

impl Shared {
    pub(crate) async fn paused_pipelines(&self) -> Result<Vec<String>> {
        Ok(read!(self, |tx| tx.pipelines(true).await)?.into_iter().map(|state| state.name).collect())
    }
}
