//! Sensitive values reach the provider, the tables and the consumers, and nothing that a person reads.

use recoup::{
    Command, Destination, Emit, Engine, EventFilter, ItemFilter, ItemState, MASKED, Pipeline, Result, RunFilter,
    SkipFilter, Task, Template, Value,
    batch::{Batch, Column, ColumnType, FileSource, SendItems, SkipClass, SkipLimits, TableSink},
    handler::{Handler, Outcome, Outgoing, Reply},
    operate::{Amendment, EventCommand, ItemCommand, Order},
};

use crate::world::{World, day, with_engine};

testbed::on_both_stores!(crate::world::World: a_key_with_a_sensitive_param_is_masked_and_units_are_not_mixed, nothing_that_a_person_reads_has_a_sensitive_value);

/// Refuses each payment, quoting it in a spelling of its own.
struct Gossip;

#[recoup::async_trait]
impl Handler for Gossip {
    async fn send(&self, item: Outgoing<'_>) -> Reply<Outcome> {
        Reply::new(
            Outcome::Refused,
            format!("no such account as {}", Value::from_json(item.body).unwrap().get("to").unwrap()).replace('-', " "),
        )
    }
}

async fn nothing_that_a_person_reads_has_a_sensitive_value(world: World) -> Result<()> {
    let rows = "ann,110-7731-001,19800101,5,7731x\nbob,110-7731-001,19800101,6,7731y\ncy,110-7731-002,7731 z,7,7731z\n";
    world.write("in.csv", &format!("name,account,born,amount,unread\n{rows}"));
    world.sql("create table payees (name text, account text unique)").await;
    let columns = vec![
        Column::new("name", ColumnType::Text),
        Column { sensitive: true, ..Column::new("account", ColumnType::Text) },
        Column::new("born", ColumnType::Integer),
        Column::new("amount", ColumnType::Integer),
    ];
    let derived = Template::from_value(&Value::map([("to", "{{ row.account | replace('110', 'x') }}".into())]))?;
    let send = SendItems { body: Some(derived.clone()), ..SendItems::new("bank", "{{ row.name }}/{{ row.account }}")? };
    let table = TableSink { columns: Some(vec!["name".into(), "account".into()]), ..TableSink::new("payees") };
    let limits = SkipLimits::default().allow(SkipClass::Invalid, 1).allow(SkipClass::Conflict, 1);
    let mut batch = Batch::new(FileSource::new("in.csv", columns)?).write(table).send(send).skip(limits);
    batch.require.push(recoup::Expression::parse("row.amount > 0")?);
    let key = Some(Template::parse("{{ row.account }}")?);
    batch.emit.push(Emit { key, payload: Some(derived), ..Emit::new("seen")? });
    let mut leak = Command::new("echo \"card=7731-9\" >$RECOUP_OUTPUT; echo \"pin was $PIN, card: 7731-8\"; exit 1");
    leak.env.insert("PIN".into(), Template::parse("{{ params.pin }}")?);
    let pipeline = Pipeline::new().param("pin", "7731-0").task("pay", Task::new(batch)).task("leak", Task::new(leak));
    let mut project =
        world.project(pipeline).destination("bank", Destination::handler(Gossip)).sensitive(["PIN", "card", "born"]);

    let seen = with_engine(&project, async |engine| {
        assert_eq!(engine.run(&day(1)).await?.items[&ItemState::Critical], 1);
        let (all, order) = (ItemFilter::default(), Order::new("ann", "moved")?);
        let amend = |amount: &str| {
            let set =
                [("account", "220-7731-555"), ("amount", amount)].map(|(name, value)| (name.into(), value.into()));
            ItemCommand::Amend(Amendment { set: set.into(), ..Amendment::default() })
        };
        let (refused, taken) = (engine.preview(&all, &amend("-1")).await?, engine.preview(&all, &amend("9")).await?);
        assert_eq!(refused.effect.refusals[0].reason, "`row.amount > 0` is required, and is false");
        assert_ne!(taken.fingerprint, engine.preview(&all, &amend("8")).await?.fingerprint);
        assert_eq!(engine.confirm(&all, &amend("9"), &taken, &order).await?.changed.count, 1);
        assert_eq!(engine.run(&day(1)).await?.items[&ItemState::Critical], 1);
        let by_key = EventFilter { key: Some("110-7731-001".into()), ..EventFilter::default() };
        engine.operate_events(&by_key, EventCommand::Retry, Some(&order)).await?;
        everything_shown(engine).await
    })
    .await?;
    let seen = [seen, world.read("pages.jsonl"), world.read("log.jsonl")].concat();
    assert!(!seen.contains("7731") && !seen.contains("19800101"), "{seen}");
    for part in ["ann/", "no such account as ", "pin was "] {
        assert!(seen.contains(&format!("{part}{MASKED}")), "{part} {seen}");
    }
    assert!(seen.contains("column `born` is not a number") && seen.contains("bob"), "{seen}");
    assert!(seen.contains(r#"--set account=[masked] --set amount=\"9\""#), "{seen}");
    assert_eq!(world.sql("select * from payees").await, ["ann|110-7731-001"]);
    assert_eq!(world.field("events.jsonl", "payload"), [r#"{"to":"x-7731-001"}"#]);

    project.show_sensitive = true;
    let seen = with_engine(&project, everything_shown).await?;
    for value in ["ann/110-7731-001", "no such account as x 7731 001", "7731z", "7731-0"] {
        assert!(seen.contains(value), "{value} {seen}");
    }
    Ok(())
}

async fn a_key_with_a_sensitive_param_is_masked_and_units_are_not_mixed(world: World) -> Result<()> {
    world.write("in.csv", "to,amount\nann,12\n");
    let pay = |to: &str, kind: ColumnType| {
        let source = FileSource::new("in.csv", vec![Column::new("to", ColumnType::Text), Column::new("amount", kind)])?;
        Result::Ok(Task::new(
            Batch::new(source).total("amount").send(SendItems::new(to, "{{ params.pin }}/{{ row.to }}")?),
        ))
    };
    let pipeline = Pipeline::new().param("pin", "7731-0").task("cents", pay("a", ColumnType::MinorUnits { scale: 2 })?);
    let project = world.project(pipeline.task("won", pay("b", ColumnType::Integer)?)).sensitive(["pin"]);
    let project = project.destination("a", Destination::handler(Gossip)).destination("b", Destination::handler(Gossip));
    with_engine(&project, async |engine| {
        engine.run(&day(1)).await?;
        assert!(engine.items(&ItemFilter::default()).await?.iter().all(|item| item.key == MASKED));
        for (destination, amount, scale) in
            [(Some("a"), "1200", Some(2)), (Some("b"), "12", Some(0)), (None, "24.00", None)]
        {
            let filter = ItemFilter { destination: destination.map(Into::into), ..ItemFilter::default() };
            let effect = engine.operate(&filter, None, &ItemCommand::Discard { not_applied: false }, None).await?;
            assert_eq!((&*effect.changed.amount.to_string(), effect.scale), (amount, scale));
        }
        Ok(())
    })
    .await?;
    let pages = world.read("pages.jsonl");
    assert!(!pages.contains("7731") && pages.contains("(amount 12.00)") && pages.contains("(amount 12)"), "{pages}");
    Ok(())
}

async fn everything_shown(engine: &Engine) -> Result<String> {
    let runs = engine.runs(&RunFilter::default()).await?;
    let (run, items) = (&runs[0].run, engine.items(&ItemFilter::default()).await?);
    let (skips, events) =
        (SkipFilter { run: run.clone(), ..SkipFilter::default() }, engine.events(&EventFilter::default()).await?);
    let (record, event) = engine.event(events[0].id).await?;
    assert_eq!(engine.event_page(&EventFilter::default()).await?.events.last(), Some(&record));
    let paging = recoup::browse::Paging { size: 10, patience: std::time::Duration::MAX };
    let by_account = ItemFilter { search: Some("7731".into()), ..ItemFilter::default() };
    let found = engine.item_page(&by_account, paging).await?.entries;
    assert_eq!(found.is_empty(), !engine.project().show_sensitive, "a search tells what is masked");
    Ok(format!(
        "{:?}",
        (
            (&runs, engine.report(run).await?, engine.logs(run, "leak").await?, engine.skips(&skips).await?),
            (engine.glance(run).await?, engine.find_events(&EventFilter::default(), paging).await?),
            (&items, engine.item(items[0].id).await?, engine.audit_trail(10).await?),
            (&events, record, event.key, String::from_utf8(event.payload)),
        )
    ))
}
