//! Runs, pipelines and lists over the API.

use serde_json::json;

use super::client::{ALICE, bearer};
use crate::support::{INVOICES, World, on_both, owed, until, wait_for};

on_both!(
    a_run_starts_once_and_reads_as_on_the_command_line,
    a_run_is_resumed_marked_cleared_and_cancelled,
    a_paused_pipeline_keeps_its_backfill_queued,
    a_mistake_gets_its_status_and_cause,
);

fn a_run_starts_once_and_reads_as_on_the_command_line(world: World) {
    world.write("invoices.csv", format!("{INVOICES}B-1,Birch,30.00\nA-2,Acme,99.50\n"));
    let (web, request) = (world.web(), json!({ "pipeline": "settlement", "date": "2026-03-31" }));
    let mut statuses = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| web.post("/runs", &request).status)).map(|thread| thread.join().unwrap())
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 201]);
    web.until("/runs/settlement", "/state", "success");
    web.until("/runs/settlement", "/events/waiting", 0);
    let again = web.post("/runs", &request);
    assert_eq!(again.json(200)["already_complete"], true);
    assert_eq!(again.header("location"), Some(&*format!("/api/v1/runs/{}", world.run_id())));
    assert_eq!((world.paid(), world.payouts()), (owed(), owed()));

    for (path, command, count) in [
        ("/runs?state=success,failed", "runs", 1),
        ("/items?run=settlement&task=pay", "items", 3),
        ("/events?topic=payout.*", "events", 3),
        ("/runs/settlement/skips?class=duplicate", "skips settlement", 2),
        ("/audit", "audit", 1),
    ] {
        let entries = web.one_by_one(path);
        assert_eq!((entries.as_array().unwrap().len(), &entries), (count, &world.json(0, command)), "{path}");
    }
    for (path, command) in [
        ("/runs/settlement", "show settlement"),
        ("/items/2", "items show 2"),
        ("/events/1", "events show 1"),
        ("/pipelines/settlement", "explain settlement"),
    ] {
        assert_eq!(web.get(path).json(200), world.json(0, command), "{path}");
    }
    assert_eq!(world.json(0, "audit")[0]["operator"], "alice");
    world.write("invoices.csv", INVOICES);
    web.post("/runs", &request).refuses(409, "has changed since");
}

fn a_run_is_resumed_marked_cleared_and_cancelled(world: World) {
    let last = format!("echo c; {}", wait_for("go"));
    world.define(&format!(
        "job:\n  tasks:\n    a: {{ run: 'echo a; test -e mended' }}\n    b: {{ run: 'echo b; exit 1', after: a }}
    c: {{ run: '{last}', after: b }}"
    ));
    let web = world.web();
    let run = web.start("job");
    let command = |path: &str, body: serde_json::Value| web.post(&format!("{run}{path}"), body).json(200);
    web.until(&run, "/state", "failed");
    world.write("mended", "");
    let repeat = web.post("/runs", json!({ "pipeline": "job", "date": "2026-03-31" })).json(200);
    assert_eq!((&repeat["state"], &repeat["tasks"]["a"]["attempts"]), (&json!("failed"), &json!(1)));

    let resume = json!({ "why": "mended", "version": repeat["version"] });
    command("/resume", resume.clone());
    web.until(&run, "/tasks/b/state", "failed");
    web.until(&run, "/state", "failed");
    web.post(&format!("{run}/resume"), resume).refuses(409, "changed meanwhile");
    command("/tasks/b/mark", json!({ "state": "success", "why": "done by hand" }));
    web.until(&run, "/tasks/c/state", "running");
    web.order(&format!("{run}/tasks/a/clear")).refuses(409, "`c` is running");
    web.order(&format!("{run}/tasks/d/clear")).refuses(404, "unknown task");
    web.order(&format!("{run}/cancel")).has(200);
    web.until(&run, "/state", "cancelled");
    world.write("go", "");
    command("/resume", json!({ "why": "after all" }));
    web.until(&run, "/state", "success");
    web.order(&format!("{run}/cancel")).refuses(409, "has succeeded");
    command("/tasks/c/clear", json!({ "why": "once more" }));
    web.until(&run, "/state", "success");

    assert_eq!(web.one_by_one(&format!("{run}/logs")), world.json(0, "logs job"));
    assert_eq!(web.get("/runs/job/logs?task=b").json(200), json!([{ "task": "b", "attempt": 1, "log": "b\n" }]));
    let audit = web.one_by_one("/audit");
    let commands: Vec<_> = audit.as_array().unwrap().iter().rev().map(|entry| &entry["command"]).collect();
    assert_eq!(commands, ["run", "resume", "mark success", "cancel", "resume", "clear"]);
}

fn a_paused_pipeline_keeps_its_backfill_queued(world: World) {
    world.define("fees: { params: { rate: 0.5, shop: '' }, tasks: { a: { noop: true } } }");
    let web = world.web();
    web.order("/pipelines/fees/pause").has(200);
    assert_eq!(web.get("/pipelines").json(200), json!([{ "pipeline": "fees", "paused": true }]));
    let days = r#""from": "2026-03-01", "to": "2026-03-03", "params": {"rate": 0.12345678901234567891, "shop": 7}"#;
    let listed = web.post("/pipelines/fees/backfill", format!(r#"{{{days}, "dry_run": true}}"#)).json(200);
    assert_eq!((listed.as_array().unwrap().len(), web.get("/runs").json(200)), (3, json!([])));
    web.post("/pipelines/fees/backfill", format!("{{{days}}}")).has(200);
    assert_eq!(web.one_by_one("/runs?state=queued").as_array().unwrap().len(), 3);
    web.order("/pipelines/fees/resume").has(200);
    until("all have run", || world.runs("success") == 3);
    let same = world.json(0, "run fees --date 2026-03-01 --param rate=0.12345678901234567891 --param shop=7");
    assert_eq!((&same["run"], &same["already_complete"]), (&listed[0]["run"], &json!(true)));
    assert_eq!(web.get("/schedules").json(200), json!([]));
}

fn a_mistake_gets_its_status_and_cause(world: World) {
    let web = world.web();
    for (path, status, words) in [
        ("/nowhere", 404, "there is no /api/v1/nowhere"),
        ("/runs/settlement", 404, "has not run yet"),
        ("/runs/other/logs", 404, "unknown run"),
        ("/pipelines/setlement", 404, "did you mean `settlement`"),
        ("/items/7", 404, "no item 7"),
        ("/items/seven", 400, "seven"),
        ("/events/7", 404, "no event 7"),
        ("/items?destination=bnak", 404, "unknown destination"),
        ("/items?state=critcal", 400, "did you mean `critical`"),
        ("/items?stat=critical", 400, "unknown field `stat`"),
        ("/items?state=critical&state=pending", 400, "duplicate field"),
        ("/items?task=pay", 400, "needs `run`"),
        ("/items?key=%00", 400, "NUL"),
        ("/items?limit=1001", 400, "from 1 to 1000"),
        ("/items?after=x", 400, "`Link`"),
        ("/items/commands", 405, "takes no GET"),
    ] {
        web.get(path).refuses(status, words);
    }
    for (path, body, status, words) in [
        ("/runs", "{", 400, "line 1 column 1"),
        ("/runs", r#"{"pipeline": "settlement", "date": "May"}"#, 400, "not a date"),
        ("/runs", r#"{"pipeline": "settlement", "day": "2026-03-31"}"#, 400, "unknown field `day`"),
        ("/runs", r#"{"pipeline": "settlement", "params": {"file": 1, "file": 2}}"#, 400, "given twice"),
        ("/pipelines/settlement/pause", r#"{"why": " "}"#, 400, "give a reason"),
        ("/pipelines/settlement/pause", r#"{"why": "\u0000"}"#, 400, "NUL"),
        ("/destinations/bnak/verify", r#"{"why": "x", "off": true}"#, 404, "unknown destination"),
        ("/items/commands", r#"{"command": "retry", "why": "x"}"#, 400, "say which items"),
        ("/items/commands", r#"{"command": "retry", "ids": [1]}"#, 400, "give a reason"),
        ("/items/commands", r#"{"command": "retry", "filter": {"stat": []}}"#, 400, "unknown field `stat`"),
        ("/items/commands", r#"{"command": "retry", "skip_hook": true}"#, 400, "does not take `skip_hook`"),
        ("/events/commands", r#"{"command": "retry", "ids": [], "why": "x"}"#, 400, "from 1 to 1000"),
        ("/events/commands", r#"{"command": "discard", "why": "x"}"#, 400, "say which events"),
    ] {
        web.post(path, body).refuses(status, words);
    }
    web.send("POST /api/v1/runs", &[&bearer(ALICE)], "{}").refuses(415, "application/json");
    assert_eq!((world.json(0, "audit"), world.json(0, "runs")), (json!([]), json!([])));
}

#[test]
fn the_document_defines_every_schema_that_it_names() {
    let world = World::sqlite();
    let document = world.web().document();
    let text = document.to_string();
    let names: Vec<_> =
        text.split("\"#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(names.contains(&"RunReport"));
    for name in names {
        assert!(document["components"]["schemas"][name].is_object(), "{name}");
    }
}
