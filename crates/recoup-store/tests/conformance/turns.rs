//! Runs that share their commits.

use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use recoup_core::{ErrorKind, Result, graph::RunState};
use recoup_store::{Run, Task};

use crate::{MINUTE, Store};

testbed::on_both_stores!(crate::Store: a_group_is_fenced_run_by_run, a_bad_turn_fails_alone);

fn run(n: usize) -> Run {
    let now = Timestamp::UNIX_EPOCH;
    Run::new(&format!("r{n}"), "job", jiff::civil::date(1970, 1, 1), (now, now), now)
}

async fn a_group_is_fenced_run_by_run(store: Store) -> Result<()> {
    let (node, rival) = (store.node("a", 1, MINUTE).await?, store.node("a", 2, MINUTE).await?);
    let claims = (0..40).map(|n| node.create_and_acquire(run(n / 2), format!("run:{}", n / 2)));
    let claimed: Vec<_> = try_join_all(claims).await?.into_iter().flatten().collect();
    assert_eq!(claimed.iter().map(|(_, run)| run.clone()).collect::<Vec<_>>(), (0..20).map(run).collect::<Vec<_>>());
    assert!(rival.acquire_new("run:7".into()).await?.is_none());
    rival.acquire("run:7", |_| true).await?.unwrap();
    claimed[9].0.release().await?;

    let saved = join_all(claimed.iter().map(async |(lease, run)| {
        let running = Run { state: RunState::Running, ..run.clone() };
        lease.save_turn(&run.id, Some(&running), vec![Task::new("t", 0)]).await.map_err(|error| error.kind())
    }));
    let saved = saved.await;
    let ids: Vec<_> = (0..20).map(|n| run(n).id).collect();
    for (n, sight) in store.db.read().await?.sights(&ids).await?.into_iter().enumerate() {
        let sight = sight.unwrap();
        let expected = match n {
            7 | 9 => (Err(ErrorKind::Replaced), RunState::Queued, 0),
            _ => (Ok(()), RunState::Running, 1),
        };
        assert_eq!((saved[n], sight.run.state, sight.tasks.len()), expected, "run {n}");
    }
    try_join_all(claimed.iter().map(|(lease, _)| lease.release())).await?;
    let held = store.db.read().await?.all_holdings().await?;
    assert_eq!(held.iter().map(|it| (&*it.name, it.node)).collect::<Vec<_>>(), [("run:7", rival.id())]);
    Ok(())
}

async fn a_bad_turn_fails_alone(store: Store) -> Result<()> {
    store.execute("create unique index refuses on recoup_task (run_id, position)").await?;
    let node = store.node("a", 1, MINUTE).await?;
    let saved = join_all((0..10).map(async |n| {
        let lease = node.acquire_new(format!("run:{n}")).await.unwrap().unwrap();
        let tasks = vec![Task::new("a", 0), Task::new("b", usize::from(n != 5))];
        lease.save_turn(&run(n).id, None, tasks).await.is_ok()
    }));
    assert_eq!(saved.await, (0..10).map(|n| n != 5).collect::<Vec<_>>());
    assert_eq!(store.lines("select count(*) as n from recoup_task", "n").await?, ["18"]);
    Ok(())
}
