//! `prune` and `retention`, with kills, and what people see of pruned work.

use rustix::process::Signal;

use crate::support::*;

on_both!(kills_while_pruning_repeat_no_payment, a_relay_prunes_by_itself);

const HISTORY: usize = 10_000;

impl World {
    fn keep_nothing(&self) {
        self.write("recoup.yaml", self.read("recoup.yaml") + "\nretention: 0s\n");
    }

    fn count(&self, rows: &str) -> usize {
        self.rows(&format!("select count(*) as n from {rows}"), "n")[0][0].parse().unwrap()
    }
}

fn kills_while_pruning_repeat_no_payment(world: World) {
    world.exits(0, "prune").prints("Nothing is due");
    let (whole, id) = (world.json(0, RUN), world.run_id());
    world.exits(0, "prune").prints("Nothing is due");
    let numbers = format!("with recursive n(n) as (select 1 union all select n + 1 from n where n < {HISTORY})");
    world.execute(&format!(
        "{numbers} insert into recoup_item (id, destination, item_key, digest, idempotency_key, body, row_values, created_at)
        select 100 + n, 'bank', 'old-' || n, 'd', '', '[1]', '{{}}', 0 from n"
    ));
    world.execute(&format!("update recoup_item_counter set last_id = {}", 100 + HISTORY));
    world.execute(&format!(
        "{numbers} insert into recoup_skip (run_id, task, row_number, origin, line, class, cause, raw)
        select '{id}', 'import', n, '', n, 'invalid', '', '' from n"
    ));
    world.keep_nothing();

    // Each is killed as soon as it has committed something.
    let left = || [world.count("recoup_skip"), world.count("recoup_item where body not like '#%'")];
    let mut cut_off = 0;
    while left()[1] > 0 && cut_off < 8 {
        let before = left();
        let mut pruning = world.spawn("prune");
        until("it prunes", || left() != before);
        pruning.signal(Signal::KILL);
        cut_off += usize::from(pruning.wait().code.is_none());
        assert_eq!(world.json(0, RUN)["already_complete"], true);
    }
    assert!(cut_off > 0, "no kill came in time");
    world.exits(0, "prune");
    assert_eq!((left(), world.count("recoup_item"), world.count("recoup_outbox")), ([0, 0], HISTORY + 3, 0));

    let pruned = world.json(0, "show settlement");
    assert_eq!((&pruned["pruned"], &pruned["items"]), (&"details".into(), &whole["items"]));
    assert_eq!(pruned["tasks"]["import"], whole["tasks"]["import"]);
    world.exits(0, RUN).prints("already complete").prints("have been pruned");
    world.exits(0, "logs settlement").prints("have been pruned");
    world.exits(0, "skips settlement").says("have been pruned");
    world.exits(0, "items show 1").prints("body pruned");
    world.exits(0, "items --limit 1").prints("body pruned");
    world.exits(0, "events").says("have been pruned");
    world.exits(2, &format!("clear {id} import --why again")).says("pruned");
    assert_eq!((world.paid(), world.transfer_requests()), (owed(), 3));
}

fn a_relay_prunes_by_itself(world: World) {
    world.keep_nothing();
    world.exits(0, RUN);
    assert_eq!(world.json(0, "runs")[0]["pruned"], serde_json::Value::Null, "`run` prunes nothing");
    let _relay = world.spawn("relay");
    until("all is pruned", || world.count("recoup_outbox") + world.count("recoup_item_attempt") == 0);
    assert_eq!(world.json(0, "runs")[0]["pruned"], "details");
}
