//! What each node can do. In a rolling deploy they differ, and none must spoil what another could do.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use recoup_core::named_enum;
use recoup_store::{Member, Task, Tx};
use serde::{Deserialize, Serialize};

use crate::{Result, engine::Shared, host};

named_enum! {
    /// What a node is there for.
    #[derive(Default)]
    pub enum NodeRole as "role" {
        /// It fires schedules, and takes any work that it can do.
        Server = "server",
        /// A server that has handed over, and only finishes what is under way.
        Retiring = "retiring",
        /// Any other process, such as `recoup run` or `recoup relay`.
        #[default]
        Command = "command",
    }
}

#[cfg(feature = "openapi")]
recoup_core::enum_schema!(NodeRole as "NodeRole");

/// What a node stores of itself. It holds names only, and so no secret.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Profile {
    pub host_name: String,
    pub version: String,
    pub role: NodeRole,
    pub workers: usize,
    /// The jobs of each pipeline.
    pub pipelines: BTreeMap<String, BTreeSet<String>>,
    /// The cron expression and zone of each pipeline that has them.
    pub schedules: BTreeMap<String, String>,
    pub destinations: BTreeSet<String>,
    /// Topic patterns in order, each with its destination.
    pub routes: Vec<(String, String)>,
}

/// Another node that is live, or a server that is not long gone and may be restarting.
pub(crate) struct Peer {
    pub profile: Profile,
    pub pid: u32,
    pub is_live: bool,
    /// Whether it joined after this node, and so is likely to have the newer configuration.
    pub is_later: bool,
}

impl Profile {
    pub(super) fn of(shared: &Shared, role: NodeRole) -> Self {
        let (project, checked) = (&shared.project, &shared.checked);
        let plans = checked.plans.values();
        let pipelines = project.pipelines.iter();
        Self {
            host_name: whoami::hostname().unwrap_or_default(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            role,
            workers: project.workers,
            pipelines: plans
                .map(|it| (it.name.clone(), it.tasks.iter().map(|job| job.name.clone()).collect()))
                .collect(),
            schedules: pipelines.filter_map(|(name, it)| Some((name.clone(), it.schedule_in_words()?))).collect(),
            destinations: checked.outlets.keys().cloned().collect(),
            routes: project.routes.clone().into_iter().collect(),
        }
    }

    /// One that a later version wrote in another form counts as a node that can do nothing.
    pub(super) fn read(member: &Member) -> Self {
        serde_json::from_str(&member.profile).unwrap_or_default()
    }
}

impl Peer {
    pub(crate) fn is_server(&self) -> bool {
        self.profile.role == NodeRole::Server
    }

    pub(crate) fn has_tasks(&self, pipeline: &str, tasks: &[Task]) -> bool {
        self.profile.pipelines.get(pipeline).is_some_and(|has| tasks.iter().all(|task| has.contains(&task.name)))
    }
}

impl Shared {
    /// The other nodes that count, the latest first.
    pub(crate) async fn peers(&self, tx: &mut Tx) -> Result<Vec<Peer>> {
        let node = self.membership.get().map(|membership| &membership.node);
        let (own_id, can_judge) = node.map_or((i64::MAX, true), |node| (node.id(), node.can_judge_silence()));
        let within = if can_judge { self.pace().absence } else { Duration::MAX };
        let peer = |member: Member| Peer {
            profile: Profile::read(&member),
            pid: member.process.1,
            is_live: member.is_live && host::is_alive(&member.process),
            is_later: member.id > own_id,
        };
        let others = tx.members(within).await?.into_iter().rev().filter(|member| member.id != own_id);
        let counts = |peer: &Peer| peer.is_server() || peer.is_live && peer.profile.role == NodeRole::Command;
        Ok(others.map(peer).filter(counts).collect())
    }

    /// Whether a live server, this one or another, has the pipeline.
    pub(crate) async fn has_server_for(&self, tx: &mut Tx, pipeline: &str) -> Result<bool> {
        let members = tx.members(Duration::ZERO).await?;
        let mut live = members.iter().filter(|it| it.is_live && host::is_alive(&it.process)).map(Profile::read);
        Ok(live.any(|profile| profile.role == NodeRole::Server && profile.pipelines.contains_key(pipeline)))
    }

    /// The routes of other nodes that this one lacks. One that is gone counts only if its routes are newer than ours.
    pub(crate) async fn routes_of_peers(&self, tx: &mut Tx) -> Result<Vec<(String, String)>> {
        let peers = self.peers(tx).await?.into_iter().filter(|peer| peer.is_live || peer.is_later);
        let mut seen: BTreeSet<_> = self.project.routes.keys().cloned().collect();
        Ok(peers.flat_map(|peer| peer.profile.routes).filter(|(pattern, _)| seen.insert(pattern.clone())).collect())
    }
}
