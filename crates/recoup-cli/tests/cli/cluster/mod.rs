//! Several `recoup serve` processes on one store, and the ways in which a store can fail them.

mod connections;
mod deploys;
mod outages;
mod sharing;
mod sqlite;

use serde_json::Value;

use crate::support::{Running, World, until};

impl World {
    /// As [`World::define`], with more top-level keys.
    fn define_with(&self, settings: &str, pipelines: &str) {
        self.define(pipelines);
        self.configure("pipelines:", &format!("{settings}\npipelines:"));
    }

    /// Starts a server whose commands see `name` as `$NODE`.
    fn node(&self, name: &str) -> Running {
        let mut node = Running::start(self.command("serve --listen 127.0.0.1:0").env("NODE", name));
        node.until_it_says("Serving");
        node
    }

    /// Makes a node look like one on another machine, whose process id tells nothing.
    fn move_to_another_host(&self, node: &Running) {
        self.execute(&format!("update recoup_node set host = 'elsewhere' where pid = {}", node.pid().as_raw_pid()));
    }

    /// Queues the runs of the first `days` days of a month, and gives their ids.
    fn queue(&self, pipeline: &str, days: usize) -> Vec<String> {
        let runs = self.json(0, &format!("backfill {pipeline} --from 2026-03-01 --to 2026-03-{days:02} --queue"));
        runs.as_array().unwrap().iter().map(|run| run["run"].as_str().unwrap().to_owned()).collect()
    }

    fn trace(&self) -> Vec<String> {
        self.read("trace").lines().map(str::to_owned).collect()
    }

    fn number(&self, query: &str) -> i64 {
        self.rows(&format!("select ({query}) as n"), "n")[0][0].parse().unwrap()
    }

    #[track_caller]
    fn until_runs(&self, state: &str, count: i64) {
        let query = format!("select count(*) from recoup_run where state = '{state}'");
        until(&format!("{count} runs are {state}"), || self.number(&query) == count);
    }

    fn task(&self, run: &str, task: &str) -> Value {
        self.json(0, &format!("show {run}"))["tasks"][task].clone()
    }
}
