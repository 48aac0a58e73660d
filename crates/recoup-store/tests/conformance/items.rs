//! Items, from staging to their last attempt.

use std::collections::{HashMap, HashSet};

use recoup_core::{
    Result,
    delivery::{Cause, State},
};
use recoup_store::{
    Attempt, Item, ItemFilter, KeyRule, KnownKey, NewItem, OpenItems, Place, Submission, Sum, TaskId, Tx, Wanted,
    transact,
};

use crate::{Store, TASK, run, time};

testbed::on_both_stores!(crate::Store:
    staged_items_reserve_nothing_until_released,
    the_same_body_links_and_another_conflicts,
    racing_releases_make_one_item,
    claims_compare_and_swap,
    withdrawn_items_come_back,
    what_keeps_a_task_settling,
    filters_and_exact_sums,
    an_item_that_two_tasks_wait_for_counts_once,
    submissions_become_items,
    imported_keys_are_never_sent,
    amendments_attempts_and_key_rules,
);

const LATER: TaskId<'static> = TaskId { run: "later", task: "pay" };

fn item(number: u64, key: &str, amount: &str) -> NewItem {
    NewItem {
        number,
        key: key.into(),
        digest: format!("digest {amount}"),
        idempotency_key: format!("once {key}"),
        body: format!("[{amount}]"),
        row: "{}".into(),
        amount: amount.parse().ok(),
    }
}

/// Releases an item of 0.10 for each letter.
async fn release(tx: &mut Tx, task: TaskId<'_>, keys: &str) -> Result<()> {
    let items: Vec<_> = (1..).zip(keys.chars()).map(|(number, key)| item(number, &key.to_string(), "0.10")).collect();
    tx.stage_items(task, &items).await?;
    assert!(tx.release_items(task, "bank", "terms", time(0)).await?);
    Ok(())
}

async fn get(tx: &mut Tx, key: &str) -> Result<Item> {
    Ok(tx.items_by_key("bank", &[key]).await?.remove(0).0)
}

async fn set(tx: &mut Tx, key: &str, state: State) -> Result<()> {
    let mut item = get(tx, key).await?;
    (item.delivery.state, item.delivery.due) = (state, (state == State::RetryWaiting).then(|| time(60)));
    item.delivery.cause = (state == State::Critical).then_some(Cause::Refused);
    let (saved, begun): (Vec<_>, Vec<_>) = [&item].into_iter().partition(|_| state != State::InFlight);
    assert_eq!(tx.save_items_with(&saved, (&begun, 2), &[], &[]).await?, HashSet::from([item.id]));
    Ok(())
}

fn first(limit: usize) -> Wanted {
    Wanted { from: Place::FRONT, limit, untried: false, locked: false }
}

fn keys(items: &[Item]) -> String {
    items.iter().map(|item| &*item.key).collect()
}

fn of_run(run: &str) -> ItemFilter {
    ItemFilter { run: Some(run.into()), ..ItemFilter::default() }
}

fn sum(count: u64, amount: &str) -> Sum {
    Sum { count, amount: amount.parse().unwrap() }
}

async fn staged_items_reserve_nothing_until_released(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    let staged: Vec<_> = (1..=700).map(|n| item(2 * n, &format!("키{}", 1000 - n), "1")).collect();
    tx.stage_items(LATER, &staged).await?;
    tx.restart_batch(LATER).await?;
    assert!(!tx.release_items(LATER, "bank", "terms", time(0)).await?);
    tx.stage_items(TASK, &staged).await?;
    tx.stage_items(TASK, &[item(9999, "키999", "2")]).await?;
    assert!(!tx.has_moving_items("bank").await?);
    let asked = [&item(1, "new", "1"), &item(1, "키999", "1"), &item(1, "키998", "2")];
    let known = HashMap::from([(1, KnownKey::Repeated), (2, KnownKey::Conflicting)]);
    assert_eq!(tx.known_keys(TASK, "bank", &asked).await?, known);
    assert!(tx.known_keys(LATER, "bank", &asked).await?.is_empty());

    assert!(tx.release_items(TASK, "bank", "terms", time(0)).await?);
    let (due, _) = tx.due_items("bank", first(1000), time(0)).await?;
    assert_eq!(keys(&due), staged.iter().map(|item| &*item.key).collect::<String>());
    assert_eq!((&*due[0].body, &*due[0].idempotency_key, due[0].created_at), ("[1]", "once 키999", time(0)));
    let release = tx.release(due[0].release.unwrap()).await?;
    assert_eq!([release.run, release.task, release.terms], ["run", "pay", "terms"]);
    assert_eq!(tx.save_items(&due.iter().collect::<Vec<_>>()).await?.len(), 700);
    Ok(())
}

async fn the_same_body_links_and_another_conflicts(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    release(tx, TASK, "ab").await?;
    let asked = [&item(1, "a", "0.10"), &item(2, "b", "9")];
    assert_eq!(tx.known_keys(LATER, "bank", &asked).await?, HashMap::from([(1, KnownKey::Conflicting)]));
    assert!(tx.known_keys(LATER, "other", &asked).await?.is_empty());
    release(tx, LATER, "ac").await?;
    release(tx, LATER, "acd").await?;
    assert_eq!(keys(&tx.items(&of_run("later")).await?), "acd");
    let sums = tx.item_sums(&of_run("later")).await?;
    assert_eq!((sums.by_state[&State::Pending], sums.linked), (sum(3, "0.3"), sum(1, "0.1")));
    tx.stage_items(LATER, &[item(1, "b", "9")]).await?;
    assert!(tx.release_items(LATER, "bank", "terms", time(0)).await.unwrap_err().message().contains("key `b`"));
    Ok(())
}

async fn racing_releases_make_one_item(store: Store) -> Result<()> {
    let race = async |task| transact!(store.db.repeatable(), |tx| release(tx, task, "abc").await);
    tokio::try_join!(race(TASK), race(LATER))?;
    for filter in [ItemFilter::default(), of_run("run"), of_run("later")] {
        assert_eq!(keys(&store.db.read().await?.items(&filter).await?), "abc");
    }
    Ok(())
}

async fn claims_compare_and_swap(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    release(tx, TASK, "abcd").await?;
    let mut stale = get(tx, "a").await?;
    for (key, state) in [("a", State::InFlight), ("b", State::RetryWaiting), ("c", State::Critical)] {
        set(tx, key, state).await?;
    }
    for state in [State::RetryWaiting, State::Discarded] {
        stale.delivery.state = state;
        assert!(tx.save_items(&[&stale]).await?.is_empty());
    }
    assert!(tx.save_items_with(&[], (&[&stale], 1), &[], &[]).await?.is_empty());
    assert_eq!((&*keys(&tx.begun_items("bank", 2).await?), get(tx, "a").await?.delivery.due), ("a", None));
    assert_eq!(
        (tx.begun_items("bank", 1).await?, tx.busy_seats("bank", Place::FRONT, 1).await?),
        (Vec::new(), vec![2])
    );
    let place = |due, id| Place { due: time(due), id };
    for (from, own, found) in [
        (Place::FRONT, None, Some(place(0, 1))),
        (Place::FRONT, Some(1), Some(place(0, 1))),
        (Place::FRONT, Some(2), Some(place(0, 4))),
        (place(0, 5), None, Some(place(60, 2))),
        (place(60, 3), None, None),
    ] {
        assert_eq!(tx.first_in_line("bank", from, own).await?, (found, false));
    }
    assert_eq!(keys(&tx.due_items("bank", Wanted { from: place(0, 5), ..first(9) }, time(60)).await?.0), "b");
    for (limit, now, expected) in [(9, -1, ""), (9, 59, "d"), (9, 60, "db"), (1, 60, "d")] {
        assert_eq!(keys(&tx.due_items("bank", first(limit), time(now)).await?.0), expected);
    }
    let mut changed = Item { last_error: Some("503".into()), response: Some("{}".into()), ..get(tx, "b").await? };
    changed.delivery.failures = 3;
    tx.save_items(&[&changed]).await?;
    assert_eq!(get(tx, "b").await?, Item { version: changed.version + 1, ..changed });
    tx.set_restored_at("bank", Some(time(7))).await?;
    assert_eq!(tx.due_items("bank", first(9), time(0)).await?.1, Some(time(7)));
    tx.set_paused("bank", true).await?;
    assert!(tx.due_items("bank", first(9), time(60)).await?.0.is_empty());
    Ok(())
}

async fn withdrawn_items_come_back(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    release(tx, LATER, "x").await?;
    release(tx, TASK, "abcx").await?;
    let stale = get(tx, "a").await?;
    tx.order_withdrawal("run").await?;
    assert!(get(tx, "a").await?.withdraw && !get(tx, "x").await?.withdraw);
    set(tx, "a", State::Withdrawn).await?;
    set(tx, "b", State::Withdrawn).await?;
    tx.stage_items(LATER, &[item(1, "b", "9")]).await?;
    tx.release_items(LATER, "bank", "new terms", time(1)).await?;
    let reused = get(tx, "b").await?;
    assert_eq!((&*reused.body, reused.delivery.state), ("[9]", State::Pending));
    assert_eq!(tx.release(reused.release.unwrap()).await?.run, "later");
    assert_eq!((tx.revive_items(TASK, time(2)).await?, tx.revive_items(TASK, time(2)).await?), (1, 0));
    let (due, _) = tx.due_items("bank", first(9), time(2)).await?;
    assert_eq!((&*keys(&due), due.iter().any(|item| item.withdraw)), ("xcba", false));
    assert!(tx.save_items(&[&stale]).await?.is_empty());
    set(tx, "a", State::Delivered).await?;
    assert_eq!(get(tx, "a").await?.delivery.state, State::Delivered);

    let alone = recoup_store::TaskId { run: "alone", ..TASK };
    release(tx, alone, "z").await?;
    set(tx, "z", State::Withdrawn).await?;
    assert_eq!((tx.open_items(alone).await?, tx.owes_items(alone).await?), (OpenItems::None, true));
    tx.revive_items(alone, time(3)).await?;
    assert!(tx.owes_items(alone).await?);
    set(tx, "z", State::Delivered).await?;
    assert!(!tx.owes_items(alone).await?);
    Ok(())
}

async fn what_keeps_a_task_settling(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    release(tx, TASK, "ab").await?;
    set(tx, "a", State::Critical).await?;
    assert_eq!((tx.open_items(TASK).await?, tx.open_items(LATER).await?), (OpenItems::Moving, OpenItems::None));
    let mut counts = tx.open_item_counts(TASK).await?;
    counts.sort();
    assert_eq!(counts, [(State::Pending, 1, Some(time(0))), (State::Critical, 1, None)]);
    assert!(tx.has_critical_items("bank").await? && !tx.has_critical_items("other").await?);
    tx.set_paused("bank", true).await?;
    assert_eq!(tx.open_items(TASK).await?, OpenItems::Stuck);
    set(tx, "b", State::InFlight).await?;
    assert_eq!(tx.open_items(TASK).await?, OpenItems::Moving);
    set(tx, "b", State::Delivered).await?;
    assert_eq!(tx.open_items(TASK).await?, OpenItems::Stuck);
    set(tx, "a", State::Resolved).await?;
    assert_eq!((tx.open_items(TASK).await?, tx.busy_destinations().await?), (OpenItems::None, vec![]));
    Ok(())
}

async fn filters_and_exact_sums(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    release(tx, TASK, "abcd").await?;
    tx.add_items("card", &[(item(1, "e", "12345678901234567890.01"), None), (item(2, "f", ""), None)], time(0)).await?;
    for (key, state) in [("a", State::Delivered), ("b", State::Discarded), ("c", State::Critical)] {
        set(tx, key, state).await?;
    }
    let (all, b) = (ItemFilter::default, get(tx, "b").await?.id);
    for (filter, expected) in [
        (all(), "abcdef"),
        (ItemFilter { ids: vec![b], ..all() }, "b"),
        (ItemFilter { key: Some("c".into()), ..all() }, "c"),
        (ItemFilter { key: Some("c".into()), destination: Some("card".into()), ..all() }, ""),
        (ItemFilter { destination: Some("card".into()), ..all() }, "ef"),
        (ItemFilter { task: Some("pay".into()), open: true, ..of_run("run") }, "cd"),
        (ItemFilter { task: Some("other".into()), ..of_run("run") }, ""),
        (ItemFilter { states: vec![State::Delivered, State::Critical], ..all() }, "ac"),
        (ItemFilter { states: vec![State::Pending], ..all() }, "def"),
        (ItemFilter { cause: Some(Cause::Refused), ..all() }, "c"),
        (ItemFilter { after: Some(b), ..of_run("run") }, "cd"),
    ] {
        assert_eq!(keys(&tx.items(&filter).await?), expected, "{filter:?}");
        let counted: u64 = tx.item_sums(&filter).await?.by_state.values().map(|sum| sum.count).sum();
        assert_eq!(counted, expected.len() as u64, "{filter:?}");
    }
    assert_eq!(tx.item_sums(&all()).await?.by_state[&State::Pending], sum(3, "12345678901234567890.11"));
    Ok(())
}

async fn an_item_that_two_tasks_wait_for_counts_once(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    release(tx, LATER, "ab").await?;
    release(tx, TASK, "abcd").await?;
    release(tx, TaskId { task: "again", ..TASK }, "bcde").await?;
    let mut pages = Vec::<Vec<Item>>::new();
    for _ in 0..3 {
        let after = pages.last().map(|page| page[1].id);
        pages.push(tx.items(&ItemFilter { after, limit: Some(2), ..of_run("run") }).await?);
    }
    assert_eq!(pages.iter().map(|page| keys(page)).collect::<Vec<_>>(), ["ab", "cd", "e"]);
    let sums = tx.item_sums(&of_run("run")).await?;
    assert_eq!((sums.by_state[&State::Pending], sums.linked), (sum(5, "0.5"), sum(2, "0.2")));
    let sums = tx.item_sums(&ItemFilter { task: Some("again".into()), ..of_run("run") }).await?;
    assert_eq!((sums.by_state[&State::Pending], sums.linked), (sum(4, "0.4"), sum(3, "0.3")));
    Ok(())
}

async fn submissions_become_items(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    let submit = "insert into recoup_submit (destination, item_key, body, amount, outcome_topic)
        values ('bank', 'b', '{}', 12.5, 'paid'), ('card', 'x', '{}', null, null), ('bank', 'a', '1', null, null)";
    run(tx, submit, &[]).await?;
    assert_eq!(tx.first_in_line("bank", Place::FRONT, None).await?, (None, true));
    let (amount, topic) = (Some("12.5".into()), Some("paid".to_owned()));
    let first = Submission { key: "b".into(), body: "{}".into(), amount, outcome_topic: topic.clone(), is_utf8: true };
    assert_eq!(tx.take_submissions("bank", 1).await?, [first]);
    assert_eq!(tx.take_submissions("bank", 9).await?.len(), 1);
    tx.add_items("bank", &[(item(1, "b", "12.5"), topic.clone())], time(0)).await?;
    let (added, digest) = tx.items_by_key("bank", &["b", "x"]).await?.remove(0);
    assert_eq!((added.outcome_topic, added.release, digest.as_deref()), (topic, None, Some("digest 12.5")));
    assert_eq!(tx.first_in_line("bank", Place::FRONT, None).await?, (Some(Place { due: time(0), id: 1 }), false));
    let mut busy = tx.busy_destinations().await?;
    busy.sort();
    assert_eq!(busy, ["bank", "card"]);
    Ok(())
}

async fn imported_keys_are_never_sent(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    release(tx, TASK, "a").await?;
    let added = tx.import_keys("bank", &["a", "b", "b"].map(String::from), time(0)).await?;
    assert_eq!(added, [get(tx, "b").await?.id]);
    assert!(tx.known_keys(LATER, "bank", &[&item(1, "b", "7")]).await?.is_empty());
    release(tx, LATER, "b").await?;
    assert_eq!((get(tx, "b").await?.delivery.state, tx.open_items(LATER).await?), (State::Resolved, OpenItems::None));
    Ok(())
}

async fn amendments_attempts_and_key_rules(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    release(tx, TASK, "a").await?;
    let amended = Item {
        idempotency_key: "fresh".into(),
        body: "[2]".into(),
        row: "[]".into(),
        amount: Some(2.into()),
        release: Some(tx.add_release(TASK, "new terms").await?),
        ..get(tx, "a").await?
    };
    tx.amend_items(&[&amended]).await?;
    assert_eq!(get(tx, "a").await?, amended);
    let asked = [&item(1, "a", "0.10"), &item(1, "a", "2"), &item(1, "a", "3")];
    assert_eq!(tx.known_keys(LATER, "bank", &asked).await?, HashMap::from([(2, KnownKey::Conflicting)]));

    let [first, second] = [1, 2].map(|n| Attempt {
        item: amended.id,
        at: time(n),
        action: "send".into(),
        outcome: "unknown".into(),
        reply: "<html>".into(),
    });
    tx.add_attempts(&[&second, &first]).await?;
    assert_eq!(tx.attempts(amended.id).await?, [first, second]);
    for template in ["old", "new"] {
        let rule = KeyRule { task: "pay".into(), destination: "bank".into(), template: template.into() };
        tx.save_key_rule("payroll", &rule).await?;
        assert_eq!(tx.key_rules("payroll").await?, [rule]);
    }
    Ok(())
}
