//! This process as one node among others: its heartbeat, what it tells them of itself, and what it knows of them.

mod list;
mod peers;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

pub use list::{NodeState, NodeSummary};
pub use peers::NodeRole;
pub(crate) use peers::Peer;
use peers::Profile;
use recoup_core::pace::{Pace, longest_gap};
use recoup_store::{Node, to_json};
use tokio::task::JoinSet;

use crate::{Clock, Error, Result, engine::Shared, host};

/// How soon a heartbeat that failed is tried again.
const BEAT_AGAIN: Duration = Duration::from_millis(250);

pub(crate) struct Membership {
    node: Node,
    is_server: AtomicBool,
    /// Dropping it stops the heartbeat.
    _beating: JoinSet<()>,
}

impl Membership {
    /// Gives up every lease. A server stays on record, since it may only be restarting.
    pub(crate) async fn end(&self) -> Result<()> {
        if self.is_server.load(Ordering::Relaxed) { self.node.sign_off().await } else { self.node.leave().await }
    }
}

impl Shared {
    /// This process as a member of the store. It joins on first use, so that a listing writes nothing.
    pub(crate) async fn node(&self) -> Result<&Node> {
        Ok(&self.join().await?.node)
    }

    /// Tells the other nodes what this one does from now on.
    pub(crate) async fn take_role(&self, role: NodeRole) -> Result<()> {
        let membership = self.join().await?;
        membership.is_server.store(role == NodeRole::Server, Ordering::Relaxed);
        membership.node.set_profile(&to_json(&Profile::of(self, role))).await
    }

    pub(crate) fn pace(&self) -> Pace {
        Pace::of(self.project.lease)
    }

    async fn join(&self) -> Result<&Membership> {
        let join = async || {
            let (process, pace) = ((host::identity(), std::process::id()), self.pace());
            let profile = to_json(&Profile::of(self, NodeRole::Command));
            let node = Node::join_as(&self.store, process, pace.silence, &profile).await?;
            let mut beating = JoinSet::new();
            beating.spawn(beat(node.clone(), self.clock.clone(), pace));
            Ok::<_, Error>(Membership { node, is_server: AtomicBool::new(false), _beating: beating })
        };
        self.membership.get_or_try_init(join).await
    }
}

async fn beat(node: Node, clock: Clock, pace: Pace) {
    let store = node.database();
    loop {
        tokio::time::sleep(pace.beat).await;
        let (began, mut has_told) = (Instant::now(), false);
        while let Err(error) = node.heartbeat().await {
            if began.elapsed() > longest_gap(pace.silence) && !std::mem::replace(&mut has_told, true) {
                tracing::warn!("cannot write to the store, and will keep trying: {error}");
            }
            tokio::time::sleep(pace.beat.min(BEAT_AGAIN)).await;
        }
        if has_told {
            tracing::info!("the store is back");
        }
        if let Ok(Ok(now)) = tokio::time::timeout(pace.beat, async { store.read().await?.now().await }).await {
            clock.correct(now);
        }
    }
}
