//! The outbox's loss and order tests, with the writers in another service's database.

use super::{MAPPED, Shop, on_each_database};
use crate::outbox::{Service, ten_deploys, ten_kills};

on_each_database!(ten_kills_on_a_mapped_table);

fn mapped(shop: &Shop, feed: &str) -> Service {
    shop.create_mapped();
    let insert = "insert into event_outbox (kind, entity, payload) values ('orders', :key, :payload)";
    Service { url: shop.database.store.clone(), feed: Some(feed.to_owned()), insert }
}

fn ours(shop: &Shop) -> Service {
    Service::ours(&shop.database.store, Some("{}"))
}

/// No row that `rest` selects is left, and the store has let go of all.
#[track_caller]
fn assert_settled(shop: &Shop, rest: &str) {
    assert_eq!(shop.count(rest), 0);
    assert_eq!(shop.links(), [""; 0]);
}

fn ten_kills_on_a_mapped_table(shop: Shop) {
    ten_kills(&shop.world, &mapped(&shop, MAPPED));
    assert_settled(&shop, "event_outbox where status <> 'SEND_SUCCESS'");
}

#[test]
fn ten_kills_on_our_layout_in_mariadb() {
    let shop = Shop::mariadb();
    ten_kills(&shop.world, &ours(&shop));
    assert_settled(&shop, "recoup_outbox where status <> 'send_success' or sent_at is null or attempts = 0");
}

#[test]
fn a_deploy_repeats_nothing_of_our_layout_in_mariadb() {
    let shop = Shop::mariadb();
    ten_deploys(&shop.world, &ours(&shop));
}

#[test]
fn a_deploy_repeats_nothing_of_a_mapped_table() {
    for shop in [Shop::postgres(), Shop::mariadb()] {
        ten_deploys(&shop.world, &mapped(&shop, MAPPED));
    }
}

#[test]
fn ten_kills_on_a_table_whose_rows_are_deleted() {
    let (shop, feed) = (Shop::mariadb(), MAPPED.replace(" } }", ", status: null }, delete: true }"));
    ten_kills(&shop.world, &mapped(&shop, &feed));
    assert_settled(&shop, "event_outbox");
}

#[test]
fn ten_kills_on_a_table_with_two_statuses() {
    let (shop, feed) = (Shop::mariadb(), MAPPED.replace(" } }", " }, status: { new: INIT, sent: DONE } }"));
    ten_kills(&shop.world, &mapped(&shop, &feed));
    assert_settled(&shop, "event_outbox where status <> 'DONE'");
}
