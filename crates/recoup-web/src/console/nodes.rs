//! The processes that share the store, and what each drives.

use askama::Template;
use axum::extract::State;
use recoup::{NodeState, NodeSummary, counted};

use super::{Frame, Result, look, page, params::path_of};
use crate::App;

const MOST_RUNS_LINKED: usize = 8;

#[derive(Template)]
#[template(path = "nodes.html")]
struct Nodes {
    frame: Frame,
    nodes: Vec<NodeSummary>,
}

pub(super) async fn list(State(app): State<App>, frame: Frame) -> Result {
    page(&Nodes { nodes: app.engine().nodes().await?, frame: frame.live(5) })
}

fn pipelines(node: &NodeSummary) -> String {
    counted(node.pipelines.len() as u64, "pipeline")
}

fn badge(node: &NodeSummary) -> look::Badge {
    match node.state {
        NodeState::Live => look::Badge { tone: "good", label: "Live" },
        NodeState::Silent => look::Badge { tone: "bad", label: "Silent" },
    }
}
