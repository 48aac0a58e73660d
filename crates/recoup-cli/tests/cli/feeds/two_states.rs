//! Tables that can say only whether a row is sent.

use super::{Shop, on_each_database, rows::numbers};
use crate::support::until;

on_each_database!(two_words, a_boolean, a_time_that_is_null_until_then);

fn two_words(shop: Shop) {
    let settings = "status: { new: PENDING, sent: DONE }, columns: { status: state,";
    relays(&shop, "varchar(7) not null default 'PENDING'", settings, "state = 'PENDING'", 3);
}

fn a_boolean(shop: Shop) {
    // Hibernate makes a `bit` of a boolean on MySQL.
    let column = format!("{} not null default false", shop.pick("boolean", "boolean", "bit"));
    relays(&shop, &column, "status: { new: false, sent: true }, columns: { status: state,", "not state", 3);
}

fn a_time_that_is_null_until_then(shop: Shop) {
    let column = shop.pick("text", "timestamptz", "datetime");
    relays(&shop, column, "columns: { status: null, sent_at: state,", "state is null", 2100);
}

/// One row cannot be sent, and `blocked` more wait behind it.
fn relays(shop: &Shop, column: &str, settings: &str, is_unsent: &str, blocked: usize) {
    shop.create_mapped();
    shop.run(&format!(
        "alter table event_outbox add state {column};
        alter table event_outbox add error text;
        create index unsent on event_outbox (state, id)"
    ));
    shop.configure(&format!("{{ table: event_outbox, {settings} topic: kind, key: entity, last_error: error }} }}"));
    assert_eq!(shop.world.exits(0, "migrate").stderr, "");
    shop.add("(null, 'hot', 'no topic')");
    let behind = format!("select 'up', 'hot', n from {} order by n", numbers(blocked));
    shop.run(&format!("insert into event_outbox (kind, entity, payload) {behind}"));
    shop.add("('up', 'cold', 'free')");
    let unsent = || shop.count(&format!("event_outbox where {is_unsent}"));
    shop.world.exits(3, "relay --drain");
    assert_eq!((shop.arrived("payload"), unsent()), (vec!["free".to_owned()], blocked + 1));
    assert_eq!(shop.count("event_outbox where error like '%is null'"), 1);

    // The row that is given up is neither marked as sent nor taken again.
    shop.world.exits(0, "events discard 1 --why unsendable");
    shop.world.exits(0, "relay --drain");
    shop.world.exits(0, "relay --drain");
    assert!(shop.arrived("payload")[1..] == Vec::from_iter((1..=blocked).map(|n| n.to_string())));
    assert_eq!((unsent(), shop.links()), (1, vec!["1".to_owned()]));

    let _relay = shop.relay();
    shop.run("update event_outbox set kind = 'up' where id = 1");
    until("the mended row is sent", || unsent() == 0 && shop.links().is_empty());
    assert_eq!(shop.arrived("payload")[blocked + 1..], ["no topic"]);
    assert_eq!(shop.count("event_outbox where status <> 'INIT'"), 0, "a column that is not mapped is left alone");
}
