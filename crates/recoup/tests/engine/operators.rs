//! What a person can do about items, and what they cannot.

use recoup::{
    Hook, ItemFilter, ItemState, Project, Result, RunState, Sql,
    handler::Outcome,
    operate::{Amendment, Effect, ItemCommand, Order},
};

use crate::{
    provider::{Move, Provider, paying},
    world::*,
};

testbed::on_both_stores!(crate::world::World:
    a_bulk_retry_cannot_pay_twice,
    an_amendment_reaches_body_and_books_alike,
    a_frozen_hook_can_be_replaced,
    cancel_withdraws_only_what_is_certainly_unpaid,
    after_a_restore_everything_is_looked_up_first,
    imported_keys_are_never_sent,
);

const REFUSE: [Move; 1] = [Move::Answer(Outcome::Refused)];
const RETRY: ItemCommand = ItemCommand::Retry { not_applied: false, new_idempotency_key: false };

pub(crate) fn order() -> Order {
    Order::new("operator", "a test").unwrap()
}

pub(crate) async fn operate(project: &Project, filter: &ItemFilter, command: &ItemCommand) -> Result<Effect> {
    with_engine(project, async |engine| engine.operate(filter, None, command, Some(&order())).await).await
}

fn key(key: &str) -> ItemFilter {
    ItemFilter { key: Some(key.to_owned()), ..ItemFilter::default() }
}

async fn a_bulk_retry_cannot_pay_twice(world: World) -> Result<()> {
    let bank = Provider::default().script("a", [Move::PayAndHang]).script("b", [Move::Hang]);
    let bank = bank.script("c", REFUSE).script("d", REFUSE);
    let (project, all) = (bank.project(&world, "a,1\nb,2\nc,4\nd,8").await, ItemFilter::default());
    run(&project).await?;

    let preview = with_engine(&project, async |engine| engine.operate(&all, None, &RETRY, None).await).await?;
    assert_eq!((preview.changed.count, preview.changed.amount, preview.refused.amount), (2, 12.into(), 3.into()));
    assert_eq!(run(&project).await?.items[&ItemState::Critical], 4, "a dry run changes nothing");

    let discard = ItemCommand::Discard { not_applied: false };
    let stale =
        with_engine(&project, async |engine| engine.operate(&key("d"), Some(0), &discard, Some(&order())).await)
            .await?;
    assert_eq!(stale.refused.count, 1);
    operate(&project, &key("d"), &discard).await?;
    assert_eq!(operate(&project, &all, &RETRY).await?.refused.count, 2);
    assert_eq!(operate(&project, &all, &ItemCommand::Amend(Amendment::default())).await?.refused.count, 2);
    run(&project).await?;
    assert_eq!(bank.paid(), ["a|1", "c|4"]);

    operate(&project, &key("a"), &ItemCommand::Resolve { skip_hook: false, response: None }).await?;
    let confirmed = ItemCommand::Retry { not_applied: true, new_idempotency_key: false };
    eventually(async || operate(&project, &key("b"), &confirmed).await.unwrap().changed.count == 1).await;
    assert_succeeded(&run(&project).await?);
    assert_eq!(bank.paid(), ["a|1", "b|2", "c|4"]);
    assert_eq!(world.sql("select * from payouts order by 1").await, bank.paid());
    assert_eq!(world.pages(), ["open", "resolve"]);
    let trail = with_engine(&project, async |engine| engine.audit_trail(1).await).await?;
    assert_eq!(
        [&trail[0].command, &trail[0].target, &trail[0].why],
        ["items retry --confirm-not-applied", "items 2", "a test"]
    );
    Ok(())
}

async fn an_amendment_reaches_body_and_books_alike(world: World) -> Result<()> {
    let bank = Provider::default().script("a", REFUSE);
    let project = bank.project(&world, "a,100").await;
    run(&project).await?;
    let amend = |value: &str| {
        ItemCommand::Amend(Amendment { set: [("amount".into(), value.into())].into(), ..Amendment::default() })
    };
    assert!(operate(&project, &key("a"), &amend("ten")).await?.refusals[0].reason.contains("not of type integer"));
    operate(&project, &key("a"), &amend("10")).await?;
    assert_eq!(run(&project).await?.amount(ItemState::Delivered), 10.into());
    assert_eq!((bank.paid(), world.sql("select * from payouts").await), (vec!["a|10".into()], vec!["a|10".into()]));

    // The row as it was first read is still this payment.
    assert_succeeded(&run_on(&project, 2).await?);
    assert_eq!(bank.paid().len(), 1);
    Ok(())
}

async fn a_frozen_hook_can_be_replaced(world: World) -> Result<()> {
    let bank = Provider::default();
    let mended = bank.project(&world, "a,1").await;
    let typo = Hook { sql: Some(Sql::parse("insert into payuots values (:name, :amount)")?), emit: Vec::new() };
    run(&bank.paying(&world, paying(|send| send.on_delivered = Some(typo)))).await?;
    operate(&mended, &key("a"), &RETRY).await?;
    assert_eq!(run(&mended).await?.items[&ItemState::Critical], 1, "editing the configuration changes no item");

    operate(&mended, &key("a"), &ItemCommand::Amend(Amendment { from_config: true, ..Amendment::default() })).await?;
    assert_succeeded(&run(&mended).await?);
    assert_eq!((bank.requests_for("a"), world.sql("select * from payouts").await), (1, vec!["a|1".into()]));
    Ok(())
}

async fn cancel_withdraws_only_what_is_certainly_unpaid(world: World) -> Result<()> {
    let bank = Provider::with_lookup().script("a", [Move::PayAndHang]).script("b", [Move::Hang]);
    let mut project = bank.project(&world, "a,1\nb,2\nc,3\nd,4").await;
    project.destinations["bank"].limits.concurrency = 2;
    // A cancel is no failure to be excused: a resume still owes these payments.
    project.pipelines["job"].tasks["load"].allow_failure = true;
    let id = run_until(&project, eventually(async || bank.books().requests.len() >= 2)).await?.summary.run;

    let cancel = async |engine: &recoup::Engine| {
        engine.finish(&engine.cancel(&id, None, &order()).await?, std::future::pending()).await
    };
    let report = with_engine(&project, cancel).await?;
    assert_eq!((report.state, report.items[&ItemState::Withdrawn]), (RunState::Cancelled, 3));
    assert_eq!(world.sql("select * from payouts").await, ["a|1"]);
    assert_eq!(bank.books().requests.len(), 2);

    with_engine(&project, async |engine| engine.import_keys("bank", &["d".into()], Some(&order())).await).await?;
    let resume = async |engine: &recoup::Engine| {
        engine.finish(&engine.restart(&report.run).await?, std::future::pending()).await
    };
    assert_succeeded(&with_engine(&project, resume).await?);
    assert_eq!((bank.paid(), world.pages().len()), (["a|1", "b|2", "c|3"].map(String::from).into(), 0));
    Ok(())
}

async fn after_a_restore_everything_is_looked_up_first(world: World) -> Result<()> {
    let bank = Provider::with_lookup();
    assert_succeeded(&run(&bank.project(&world, "a,1\nb,2").await).await?);

    // An empty store stands for a backup from before the run.
    let restored = world.another().await;
    let project = bank.project(&restored, "a,1\nb,2\nc,3").await;
    let pause =
        async |paused| with_engine(&project, async |engine| engine.set_paused("bank", paused, &order()).await).await;
    pause(true).await?;
    run(&project).await?;
    with_engine(&project, async |engine| engine.set_restored("bank", true, &order()).await).await?;
    let discarded = operate(&project, &key("a"), &ItemCommand::Discard { not_applied: false }).await?;
    assert_eq!(discarded.refused.count, 1, "it looks pending, and is paid");
    pause(false).await?;
    assert_succeeded(&run(&project).await?);
    assert_eq!(bank.paid(), ["a|1", "b|2", "c|3"]);
    assert_eq!(restored.sql("select * from payouts order by 1").await, bank.paid());
    Ok(())
}

async fn imported_keys_are_never_sent(world: World) -> Result<()> {
    let bank = Provider::default().script("c", REFUSE);
    let project = bank.project(&world, "a,1\nb,2\nc,3").await;
    let import = async |keys: &[&str]| {
        let keys: Vec<_> = keys.iter().map(|key| (*key).to_owned()).collect();
        with_engine(&project, async |engine| engine.import_keys("bank", &keys, Some(&order())).await).await
    };
    assert_eq!(import(&["a", "a", "z"]).await?.added, 2);
    assert_eq!(run(&project).await?.items[&ItemState::Resolved], 1);
    assert_eq!(bank.paid(), ["b|2"]);
    let again = import(&["a", "b", "c"]).await?;
    assert_eq!((again.added, again.known, again.unpaid_here), (0, 2, vec!["c".into()]));
    Ok(())
}
