//! The outbox and the queue of alerts.

use jiff::Timestamp;
use recoup_core::Result;
use recoup_store::{Backlog, Event, EventFailure, EventFilter, EventStatus, Hold, NewEvent, Queue, Topics, Tx, Window};

use crate::{Store, time};

testbed::on_both_stores!(crate::Store:
    events_come_in_order,
    a_failing_event_holds_back_its_own_key,
    only_a_star_is_special_in_a_route,
    other_programs_insert_and_read_back,
    each_destination_gets_its_own_retries,
    a_few_small_events_come_with_their_payloads,
    a_long_queue_is_counted_and_searched_in_parts,
);

const ALL: &Topics = &Topics { routes: Vec::new(), rest: true };

fn event(topic: &str, key: Option<&str>, payload: impl ToString) -> NewEvent {
    NewEvent { topic: topic.into(), key: key.map(Into::into), payload: payload.to_string(), run: None }
}

/// Holds what waits behind an earlier event, and gives the rest.
async fn claim(tx: &mut Tx, queue: Queue, topics: &Topics, limit: usize, at: i64) -> Result<Vec<Event>> {
    let due = tx.due_events(queue, topics, "shop", Window { size: limit, ..Window::default() }, time(at)).await?;
    let holds = due.iter().filter_map(|event| Some(Hold { row: event.row, behind: event.behind?, is_out: false }));
    tx.hold_events(queue, &holds.collect::<Vec<_>>()).await?;
    let free: Vec<_> = due.iter().filter(|event| event.behind.is_none()).map(|event| event.row).collect();
    Ok(tx.load_events(queue, &free).await?.into_iter().map(|(event, _)| event).collect())
}

fn payloads(events: &[Event]) -> String {
    events.iter().map(|event| event.text().unwrap()).collect()
}

async fn fail(tx: &mut Tx, queue: Queue, event: &Event, critical: bool) -> Result<usize> {
    let failure =
        EventFailure { row: event.row, critical, failures: 1, due: (!critical).then(|| time(60)), error: "503" };
    Ok(tx.mark_failed(queue, &[failure]).await?.len())
}

async fn events_come_in_order(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    let mut events: Vec<_> = (0..700).map(|n| event("t", Some("k"), format!("{n},"))).collect();
    events[3].run = Some("run".into());
    tx.add_events(Queue::Outbox, &events).await?;
    let due = claim(tx, Queue::Outbox, ALL, 600, 0).await?;
    assert_eq!(payloads(&due), (0..600).map(|n| format!("{n},")).collect::<String>());
    assert_eq!(tx.next_event_due(Queue::Outbox, ALL).await?, Some(Timestamp::UNIX_EPOCH));
    assert_eq!(tx.next_event_due(Queue::Alerts, ALL).await?, None);
    assert_eq!(tx.backlog(Queue::Outbox, ALL, None).await?.waiting, 700);
    assert_eq!(tx.backlog(Queue::Outbox, ALL, Some("run")).await?.waiting, 1);
    tx.mark_sent(Queue::Outbox, &[5, 1, 2, 4]).await?;
    assert_eq!(payloads(&claim(tx, Queue::Outbox, ALL, 2, 0).await?), "2,5,");
    Ok(())
}

async fn a_failing_event_holds_back_its_own_key(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    for queue in [Queue::Outbox, Queue::Alerts] {
        let keyed = [("a", Some("k")), ("b", Some("k")), ("c", Some("other")), ("d", None), ("e", Some("k"))];
        tx.add_events(queue, &keyed.map(|(payload, key)| event("t", key, payload))).await?;
        let first = claim(tx, queue, ALL, 1, 0).await?.remove(0);
        fail(tx, queue, &first, false).await?;
        assert_eq!(payloads(&claim(tx, queue, ALL, 9, 0).await?), "cd");
        tx.mark_sent(queue, &[3, 4]).await?;
        assert_eq!(tx.next_event_due(queue, ALL).await?, Some(time(60)));
        let backlog =
            |waiting, critical| Backlog { waiting, critical, last_error: Some("503".into()), is_partial: false };
        assert_eq!(tx.backlog(queue, ALL, None).await?, backlog(3, 0));

        assert_eq!(payloads(&claim(tx, queue, ALL, 9, 60).await?), "a");
        assert_eq!((fail(tx, queue, &first, true).await?, fail(tx, queue, &first, true).await?), (1, 0));
        assert_eq!((tx.next_event_due(queue, ALL).await?, tx.backlog(queue, ALL, None).await?), (None, backlog(0, 3)));
        assert!(!tx.has_moving_events(queue, ALL, None).await?);
        assert_eq!(tx.retry_events(queue, &EventFilter::default(), time(70)).await?, 1);
        assert_eq!(payloads(&claim(tx, queue, ALL, 9, 70).await?), "a");
        tx.mark_sent(queue, &[1]).await?;
        tx.release_events(queue, &["k"], 1).await?;
        // A new event stays behind one that is still held.
        tx.add_events(queue, &[event("t", Some("k"), "f")]).await?;
        assert_eq!(payloads(&claim(tx, queue, ALL, 9, 70).await?), "b");
        tx.release_events(queue, &["k"], 9).await?;
        assert_eq!(payloads(&claim(tx, queue, ALL, 9, 70).await?), "bef");
    }
    Ok(())
}

async fn only_a_star_is_special_in_a_route(store: Store) -> Result<()> {
    let topics = ["a.b", "A.b", "a%b", "a_b", "a?b", "a[.]b", r"a\b", "a.b.c", "a'b", "주문.생성"];
    let mut tx = store.begin().await?;
    tx.add_events(Queue::Outbox, &topics.map(|topic| event(topic, None, format!("{topic} ")))).await?;
    let exact = topics.map(|topic| (vec![(topic, true)], false, topic));
    let wild = [
        (vec![("a.*", true)], false, "a.b a.b.c"),
        (vec![("*.c", false), ("a.*", true), ("주문*", true)], false, "a.b 주문.생성"),
        (vec![("a*", false)], true, "A.b 주문.생성"),
        (vec![], false, ""),
    ];
    for (routes, rest, expected) in exact.into_iter().chain(wild) {
        let topics =
            Topics { routes: routes.iter().map(|(pattern, ours)| (pattern.to_string(), *ours)).collect(), rest };
        assert_eq!(payloads(&claim(&mut tx, Queue::Outbox, &topics, 99, 0).await?).trim_end(), expected);
        assert_eq!(tx.backlog(Queue::Outbox, &topics, None).await?.waiting, expected.split_whitespace().count() as u64);
        assert_eq!(tx.next_event_due(Queue::Outbox, &topics).await?.is_none(), expected.is_empty());
    }
    Ok(())
}

async fn other_programs_insert_and_read_back(store: Store) -> Result<()> {
    let insert = r#"insert into recoup_outbox (topic, partition_key, payload) values ('order.created', '42', '{"id":42}');
        insert into recoup_outbox (topic, payload, headers) values ('order.paid', '1', '{"trace":"x"}')"#;
    store.execute(insert).await?;
    let mut tx = store.begin().await?;
    let due = claim(&mut tx, Queue::Outbox, ALL, 9, 0).await?;
    assert_eq!(
        (&*due[0].topic, due[0].key.as_deref(), due[0].text().unwrap()),
        ("order.created", Some("42"), r#"{"id":42}"#)
    );
    assert_eq!(due[1].headers.as_deref(), Some(r#"{"trace":"x"}"#));
    assert!(due[0].id != due[1].id && due[0].id.parse::<uuid::Uuid>().unwrap().get_version_num() == 4);
    tx.mark_sent(Queue::Outbox, &[due[0].row]).await?;
    fail(&mut tx, Queue::Outbox, &due[1], false).await?;
    tx.commit().await?;
    let back =
        "select id, event_id, status, attempts, last_error, case when sent_at >= created_at then 'sent' end as sent
        from recoup_outbox";
    let expected = [format!("1|{}|send_success|1||sent", due[0].id), format!("2|{}|send_fail|1|503|", due[1].id)];
    assert_eq!(store.lines(back, "id").await?, expected);

    let refused = store.execute("delete from recoup_outbox").await.unwrap_err();
    assert!(refused.message().contains("recoup events discard"), "{refused}");
    store.execute("delete from recoup_outbox where status = 'send_success'").await?;
    assert_eq!(store.lines(back, "id").await?, expected[1..]);
    Ok(())
}

async fn each_destination_gets_its_own_retries(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    let events = [("a1", 30), ("b", 10), ("a2", 20), ("a1", 90), ("a2", 25)];
    for (row, (topic, due)) in (1..).zip(events) {
        tx.add_events(Queue::Outbox, &[event(topic, None, row)]).await?;
        let failure = EventFailure { row, critical: false, failures: 1, due: Some(time(due)), error: "503" };
        tx.mark_failed(Queue::Outbox, &[failure]).await?;
    }
    let ours = &Topics { routes: vec![("a*".into(), true), ("b".into(), false)], rest: true };
    assert_eq!(tx.next_event_due(Queue::Outbox, ours).await?, Some(time(20)));
    for (topics, limit, at, expected) in
        [(ours, 9, 19, ""), (ours, 1, 60, "3"), (ours, 2, 60, "35"), (ours, 9, 60, "135"), (ALL, 2, 60, "23")]
    {
        assert_eq!(payloads(&claim(tx, Queue::Outbox, topics, limit, at).await?), expected);
    }
    Ok(())
}

async fn a_few_small_events_come_with_their_payloads(store: Store) -> Result<()> {
    let tx = &mut store.begin().await?;
    let ours = &Topics { routes: vec![("t".into(), true), ("u".into(), false)], rest: true };
    let keyed = [("u", "k"), ("t", "k"), ("u", "j"), ("t", "j"), ("lost", "i")];
    tx.add_events(Queue::Outbox, &keyed.map(|(topic, key)| event(topic, Some(key), key))).await?;
    fail(tx, Queue::Outbox, &Event { row: 1, ..Event::default() }, true).await?;
    let (due, loaded): (Vec<_>, Vec<_>) = tx.few_new_events(Queue::Outbox, ours).await?.unwrap().into_iter().unzip();
    let window = Window { size: 9, ..Window::default() };
    assert_eq!(due, tx.due_events(Queue::Outbox, ours, "shop", window, time(0)).await?);
    assert_eq!(loaded, tx.load_events(Queue::Outbox, &[2, 4, 5]).await?);
    assert_eq!(tx.free_events(Queue::Outbox, ours, window).await?, [4, 5].into());
    assert_eq!(tx.free_events(Queue::Outbox, ALL, Window { without: &["j".into()], ..window }).await?, [5].into());

    tx.set_paused("paused", true).await?;
    assert_eq!(tx.few_new_events(Queue::Outbox, ours).await?, None);
    tx.set_paused("paused", false).await?;
    tx.add_events(Queue::Outbox, &[event("t", None, "x".repeat(70_000))]).await?;
    assert_eq!(tx.few_new_events(Queue::Outbox, ours).await?, None);
    tx.add_events(Queue::Alerts, &vec![event("t", None, 1); 20]).await?;
    assert_eq!(tx.few_new_events(Queue::Alerts, ours).await?, None);
    Ok(())
}

async fn a_long_queue_is_counted_and_searched_in_parts(store: Store) -> Result<()> {
    let fill = "with recursive c(n) as (select 1 union all select n + 1 from c where n < 21000)
        insert into recoup_outbox (topic, partition_key, payload)
        select 't', case when n % 4000 = 0 then 'rare' else 'k' end, '1' from c";
    store.execute(fill).await?;
    let tx = &mut store.begin().await?;
    fail(tx, Queue::Outbox, &Event { row: 20_000, ..Event::default() }, true).await?;
    let counted = Backlog { waiting: 10_000, critical: 1, last_error: Some("503".into()), is_partial: true };
    assert_eq!(tx.backlog(Queue::Outbox, ALL, None).await?, counted);

    tx.mark_sent(Queue::Outbox, &[4000, 8000]).await?;
    for (statuses, limit, expected) in [
        (vec![], 2, vec![vec![20_000, 16_000], vec![12_000, 8000], vec![4000]]),
        (vec![EventStatus::Sent], 9, vec![vec![], vec![8000, 4000], vec![]]),
        (vec![EventStatus::Init], 9, vec![vec![16_000, 12_000], vec![], vec![]]),
        (vec![EventStatus::Critical], 1, vec![vec![20_000]]),
    ] {
        let mut filter = EventFilter { key: Some("rare".into()), statuses, limit: Some(limit), ..Default::default() };
        let mut pages: Vec<Vec<i64>> = Vec::new();
        while pages.is_empty() || filter.before.is_some() {
            let page = tx.event_page(Queue::Outbox, &filter).await?;
            pages.push(page.events.iter().map(|event| event.id).collect());
            filter.before = page.next;
        }
        assert_eq!(pages, expected);
    }
    Ok(())
}
