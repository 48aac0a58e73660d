//! The list of nodes, which is the same on the command line, in the API and in the console.

use serde_json::{Value, json};

use super::client::{BOB, bearer};
use crate::support::{World, on_both, until, wait_for};

on_both!(nodes_are_listed_with_what_they_drive);

fn nodes_are_listed_with_what_they_drive(world: World) {
    world.define(&format!("job: {{ tasks: {{ a: {{ run: 'touch begun; {}' }} }} }}", wait_for("go")));
    let mut command = world.spawn("run job");
    until("it is running", || world.path("begun").exists());
    let (web, run) = (world.web(), world.run_id());
    let facts = |nodes: Value| -> Vec<Value> {
        let facts = |node: &Value| json!(["pid", "role", "state", "runs"].map(|key| &node[key]));
        nodes.as_array().unwrap().iter().map(facts).collect()
    };
    let [driver, server] = [&command, &web.process].map(|process| process.pid().as_raw_pid());
    let expected = [json!([driver, "command", "live", [run]]), json!([server, "server", "live", []])];
    let listed = web.get("/nodes").json(200);
    assert_eq!((facts(listed.clone()), facts(world.json(0, "nodes"))), (expected.to_vec(), expected.to_vec()));
    let (host, version) = (whoami::hostname().unwrap(), env!("CARGO_PKG_VERSION"));
    world.exits(0, "nodes").prints(&format!("{host} {driver} {version} command live")).prints(&run);
    until("it beats", || web.get("/nodes").json(200)[1]["last_heartbeat"] != listed[1]["last_heartbeat"]);

    let page = || web.send("GET /nodes", &[&bearer(BOB)], "").has(200).body.clone();
    for words in [format!("{host}, pid {driver}"), format!("version {version}"), format!("href=\"/runs/{run}\"")] {
        assert!(page().contains(&words), "no {words} in {}", page());
    }
    assert!(!page().contains("Silent"));
    command.signal(rustix::process::Signal::KILL);
    command.wait();
    assert!(page().contains("Silent"));
}
