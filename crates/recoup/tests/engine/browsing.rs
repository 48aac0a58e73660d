//! Looking through a store a page at a time, and acting on a preview.

use std::time::Duration;

use recoup::{
    ItemFilter, ItemState, Result, RunFilter,
    browse::{MOST_COUNTED, Paging},
    handler::Outcome,
    operate::ItemCommand,
};

use crate::{
    operators::order,
    provider::{Move, Provider},
    world::*,
};

testbed::on_both_stores!(crate::world::World:
    a_search_in_a_hurry_goes_on_where_it_stopped,
    a_confirmation_takes_only_what_was_previewed,
);

async fn a_search_in_a_hurry_goes_on_where_it_stopped(world: World) -> Result<()> {
    let project = Provider::default().project(&world, "a,1\nb,2").await;
    run(&project).await?;
    run_on(&project, 2).await?;
    let keys: Vec<_> = (0..9000).map(|n| format!("{}{n}", if n % 1000 == 0 { "Rare_정산" } else { "Rare-" })).collect();
    with_engine(&project, async |engine| {
        let trend = engine.trend(60, 3).await?;
        assert_eq!(
            trend.items.iter().map(|flow| flow.closed).sum::<u64>(),
            engine.items(&ItemFilter::default()).await?.len() as u64
        );

        engine.import_keys("bank", &keys, Some(&order())).await?;
        let mut filter = ItemFilter { search: Some("rARE_정".into()), ..ItemFilter::default() };
        let (mut found, mut sizes) = (Vec::new(), Vec::new());
        while sizes.is_empty() || filter.before.is_some() {
            let page = engine.item_page(&filter, Paging { size: 3, patience: Duration::ZERO }).await?;
            sizes.push(page.entries.len());
            found.extend(page.entries.into_iter().map(|item| item.key));
            filter.before = page.next;
        }
        assert_eq!(found, keys.iter().step_by(1000).rev().cloned().collect::<Vec<_>>());
        assert!(sizes.len() >= 3 && sizes.iter().all(|size| *size <= 3), "{sizes:?}");

        let all = engine.census(&ItemFilter::default()).await?;
        assert_eq!((all.is_partial, all.sum(|_| true).count), (true, MOST_COUNTED as u64));
        let [newer, older] = &engine.runs(&RunFilter::default()).await?[..] else { panic!("two runs") };
        let rest = engine.runs(&RunFilter { before: Some(newer.run.clone()), ..RunFilter::default() }).await?;
        assert_eq!(rest.iter().map(|run| &run.run).collect::<Vec<_>>(), [&older.run]);
        Ok(())
    })
    .await
}

async fn a_confirmation_takes_only_what_was_previewed(world: World) -> Result<()> {
    let refuse = [Move::Answer(Outcome::Refused)];
    let project = Provider::default().script("a", refuse).script("b", refuse).project(&world, "a,1\nb,2").await;
    run(&project).await?;
    with_engine(&project, async |engine| {
        let (all, discard) =
            (ItemFilter { open: true, ..ItemFilter::default() }, ItemCommand::Discard { not_applied: false });
        let preview = engine.preview(&all, &discard).await?;
        let retry = ItemCommand::Retry { not_applied: false, new_idempotency_key: false };
        engine.operate(&ItemFilter { key: Some("b".into()), ..all.clone() }, None, &retry, Some(&order())).await?;
        assert_ne!(engine.preview(&all, &discard).await?.fingerprint, preview.fingerprint);
        let effect = engine.confirm(&all, &discard, &preview, &order()).await?;
        assert_eq!((effect.states[&ItemState::Discarded].amount, effect.refused.amount), (1.into(), 2.into()));
        Ok(())
    })
    .await
}
