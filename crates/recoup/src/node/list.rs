//! The nodes, as an operator sees them.

use std::time::Duration;

use jiff::Timestamp;
use recoup_core::named_enum;
use recoup_store::{Holding, Member};
use serde::Serialize;

use super::{NodeRole, Profile};
use crate::{Engine, Result, engine::read, host, run::RUN_LEASES};

/// A node that stopped without a word stays in the list this long.
const LISTED_DEAD: Duration = Duration::from_secs(3600);

named_enum! {
    /// Whether a node is at work.
    pub enum NodeState as "state" {
        /// Its heartbeats arrive.
        Live = "live",
        /// It was killed, is frozen or is cut off. Other nodes may take its work.
        Silent = "silent",
    }
}

#[cfg(feature = "openapi")]
recoup_core::enum_schema!(NodeState as "NodeState");

/// One process that works on the store.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct NodeSummary {
    /// Its number. A node that starts later has a higher one.
    pub id: i64,
    /// Its machine's name.
    pub host: String,
    /// Its process id there.
    pub pid: u32,
    /// Its version of Recoup.
    pub version: String,
    /// What it is there for.
    pub role: NodeRole,
    /// Whether it is at work.
    pub state: NodeState,
    /// When it joined.
    pub since: Timestamp,
    /// Its last heartbeat.
    pub last_heartbeat: Timestamp,
    /// How many tasks it runs at once.
    pub workers: usize,
    /// The pipelines that it has.
    pub pipelines: Vec<String>,
    /// The destinations that it has.
    pub destinations: Vec<String>,
    /// The runs that it drives.
    pub runs: Vec<String>,
    /// What else it drives, such as `events:kafka` or `feed:shop`.
    pub duties: Vec<String>,
}

impl Engine {
    /// The live nodes, and those that fell silent in the last hour, in the order in which they joined.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn nodes(&self) -> Result<Vec<NodeSummary>> {
        let (members, held) = read!(self.0, |tx| Ok((tx.members(LISTED_DEAD).await?, tx.all_holdings().await?)))?;
        Ok(members.iter().filter(|member| !member.has_left).map(|member| summary(member, &held)).collect())
    }
}

fn summary(member: &Member, held: &[Holding]) -> NodeSummary {
    let profile = Profile::read(member);
    let own = held.iter().filter(|holding| holding.node == member.id).map(|holding| &*holding.name);
    NodeSummary {
        id: member.id,
        host: profile.host_name,
        pid: member.process.1,
        version: profile.version,
        role: profile.role,
        state: if member.is_live && host::is_alive(&member.process) { NodeState::Live } else { NodeState::Silent },
        since: member.joined_at,
        last_heartbeat: member.seen_at,
        workers: profile.workers,
        pipelines: profile.pipelines.into_keys().collect(),
        destinations: profile.destinations.into_iter().collect(),
        runs: own.clone().filter_map(|name| name.strip_prefix(RUN_LEASES)).map(str::to_owned).collect(),
        duties: own.filter(|name| !name.starts_with(RUN_LEASES)).map(str::to_owned).collect(),
    }
}
