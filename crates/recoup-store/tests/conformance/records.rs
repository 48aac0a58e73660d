//! Runs, tasks, checkpoints, receipts, skips, incidents and the audit trail.

use recoup_core::{
    ErrorKind, Map, Result,
    graph::{RunState, TaskState},
    skip::SkipClass,
};
use recoup_store::{
    AuditEntry, Checkpoint, DestinationOrders, LogPiece, Run, RunFilter, Skip, SkipFilter, Task, transact,
};

use crate::{Store, TASK, connect, decimal, time};

testbed::on_both_stores!(crate::Store: runs, tasks_and_logs, checkpoints, receipts, skips, incidents, audit_trail, destination_orders);
on_mariadb!(receipts);

fn new_run(id: &str, pipeline: &str, state: RunState, started: i64) -> Run {
    Run {
        state,
        params: Map::from_iter([("수수료".into(), decimal("0.10"))]),
        ..Run::new(id, pipeline, "2027-01-15".parse().unwrap(), (time(-60), time(0)), time(started))
    }
}

async fn runs(store: Store) -> Result<()> {
    let mut tx = store.begin().await?;
    let mut run = new_run("a", "pay", RunState::Running, 1);
    for run in [&run, &new_run("a", "again", RunState::Queued, 9), &new_run("b", "pay", RunState::Success, 2)] {
        tx.create_runs(std::slice::from_ref(run)).await?;
    }
    tx.create_runs(&[new_run("c", "bill", RunState::Cancelled, 3)]).await?;
    assert_eq!((tx.run("a").await?.as_ref(), tx.run("z").await?), (Some(&run), None));
    for (id, possible) in [("a", true), ("b", false), ("z", false)] {
        assert_eq!(tx.set_cancel_requested(id, true).await?, possible);
    }
    (run.state, run.error, run.ended_at) = (RunState::Failed, Some("broke".into()), Some(time(5)));
    (run.began_at, run.timeout_at, run.timed_out, run.retries) = (Some(time(2)), Some(time(3)), true, 4);
    run.waiting_for = Some("its turn".into());
    tx.save_run(&run).await?;
    assert_eq!(tx.run("a").await?, Some(Run { cancel_requested: true, ..run }));
    let all = RunFilter::default;
    for (filter, expected) in [
        (all(), "cba"),
        (RunFilter { pipeline: Some("pay".into()), ..all() }, "ba"),
        (RunFilter { states: vec![RunState::Failed, RunState::Cancelled], ..all() }, "ca"),
        (RunFilter { unfinished: true, ..all() }, "a"),
        (RunFilter { limit: Some(1), ..all() }, "c"),
    ] {
        assert_eq!(tx.runs(&filter).await?.into_iter().map(|run| run.id).collect::<String>(), expected);
    }
    Ok(())
}

async fn tasks_and_logs(store: Store) -> Result<()> {
    let mut tx = store.begin().await?;
    let first = Task::new("read", 0);
    tx.save_tasks("run", &[&Task::new("pay", 1), &first]).await?;
    let second = Task {
        state: TaskState::RetryWaiting,
        attempts: 3,
        failures: 2,
        crashes: 1,
        generation: 4,
        due: Some(time(9)),
        started_at: Some(time(1)),
        ended_at: Some(time(2)),
        error: Some("exit 1".into()),
        outputs: Map::from_iter([("sum".into(), decimal("1.50"))]),
        ..Task::new("pay", 1)
    };
    tx.save_tasks("run", &[&second]).await?;
    assert_eq!(tx.tasks("run").await?, [first, second.clone()]);
    tx.forget_crashes(TASK).await?;
    assert_eq!(tx.tasks("run").await?[1], Task { crashes: 0, ..second });
    let piece = |attempt, bytes, text: &str| LogPiece { attempt, bytes, text: text.into() };
    for piece in [piece(2, 0..3, "old"), piece(1, 0..3, "a\0b"), piece(2, 3..6, "mid"), piece(2, 6..9, "new")] {
        tx.append_log(TASK, &piece, 5).await?;
    }
    let kept = [piece(1, 0..3, "a␀b"), piece(2, 3..6, "mid"), piece(2, 6..9, "new")];
    assert_eq!(
        (tx.log_pieces(TASK, (0, 0)).await?, tx.log_pieces(TASK, (2, 6)).await?),
        (kept.to_vec(), kept[2..].to_vec())
    );
    Ok(())
}

async fn checkpoints(store: Store) -> Result<()> {
    let mut tx = store.begin().await?;
    assert_eq!(tx.open_checkpoint(TASK).await?, Checkpoint::default());
    let next = Checkpoint { generation: 0, chunks: 1, progress: Some("here".into()) };
    tx.advance_checkpoint(TASK, &next).await?;
    assert_eq!(tx.advance_checkpoint(TASK, &next).await.unwrap_err().kind(), ErrorKind::Replaced);
    assert_eq!(tx.open_checkpoint(TASK).await?, next);
    tx.restart_batch(TASK).await?;
    assert_eq!(tx.advance_checkpoint(TASK, &next).await.unwrap_err().kind(), ErrorKind::Replaced);
    assert_eq!(tx.checkpoints("run").await?, [("pay".into(), Checkpoint { generation: 1, ..Checkpoint::default() })]);
    Ok(())
}

async fn receipts(store: Store) -> Result<()> {
    let other = connect(&store.empty_url()).await?;
    let commit = async |epoch, chunk| {
        transact!(other.repeatable(), |tx| {
            tx.claim_receipt(TASK, epoch, chunk).await?;
            tx.fill_receipt(TASK, epoch, &format!("after {chunk}"), "records").await
        })
        .map_err(|error| error.kind())
    };
    let first = other.take_over_receipt(TASK, 0).await?;
    assert_eq!((&first.checkpoint, &first.records), (&Checkpoint::default(), &None));
    assert_eq!((commit(first.epoch, 1).await, commit(first.epoch, 1).await), (Ok(()), Err(ErrorKind::Replaced)));
    let second = other.take_over_receipt(TASK, 0).await?;
    assert_eq!(second.checkpoint, Checkpoint { generation: 0, chunks: 1, progress: Some("after 1".into()) });
    assert_eq!(second.records.as_deref(), Some("records"));
    assert_eq!((commit(first.epoch, 2).await, commit(second.epoch, 2).await), (Err(ErrorKind::Replaced), Ok(())));
    let restarted = other.take_over_receipt(TASK, 1).await?;
    assert_eq!((restarted.checkpoint, restarted.records), (Checkpoint { generation: 1, ..first.checkpoint }, None));
    Ok(())
}

async fn skips(store: Store) -> Result<()> {
    let skip = |task: &str, row, class| Skip {
        masked: Some("{}".into()),
        run: "run".into(),
        task: task.into(),
        row,
        file: "정산.csv".into(),
        line: row + 1,
        class,
        cause: "why".into(),
        raw: "a,'b'".into(),
    };
    let all = [
        skip("load", 7, SkipClass::Invalid),
        skip("pay", 2, SkipClass::Duplicate),
        skip("pay", 10, SkipClass::Invalid),
    ];
    let mut tx = store.begin().await?;
    tx.add_skips(&all).await?;
    let of_run = || SkipFilter { run: "run".into(), ..SkipFilter::default() };
    for (filter, expected) in [
        (of_run(), &all[..]),
        (SkipFilter::default(), &[]),
        (SkipFilter { task: Some("pay".into()), ..of_run() }, &all[1..]),
        (SkipFilter { classes: vec![SkipClass::Duplicate], ..of_run() }, &all[1..2]),
        (SkipFilter { after: Some(("load".into(), 7)), limit: Some(1), ..of_run() }, &all[1..2]),
    ] {
        assert_eq!(tx.skips(&filter).await?, expected);
    }
    tx.restart_batch(TASK).await?;
    assert_eq!(tx.skips(&of_run()).await?, all[..1]);
    Ok(())
}

async fn incidents(store: Store) -> Result<()> {
    let mut tx = store.begin().await?;
    let first = tx.record_occurrence("items:bank", "one", 1, time(0)).await?;
    let mut same = tx.record_occurrence("items:bank", "more", 4, time(1)).await?;
    assert_eq!((same.id, &*same.summary, same.occurrences, same.opened_at), (first.id, "more", 5, time(0)));
    assert_eq!(tx.lock_incident("items:bank").await?.as_ref(), Some(&same));
    assert_eq!((same.last_at, same.version), (time(1), first.version + 1));
    same.occur(&["oncall".to_owned()].into(), time(1));
    same.acknowledge("kim", time(2));
    same.close("it is gone", time(3));
    tx.save_incident(&same).await?;
    assert_eq!(tx.lock_incident("items:bank").await?, None);
    assert_eq!(tx.incident(same.id, true).await?.as_ref(), Some(&same));
    let next = tx.record_occurrence("items:bank", "again", 1, time(4)).await?;
    assert_ne!(next.uid, same.uid);
    let page = |before| recoup_store::IncidentFilter { before, limit: Some(1), ..Default::default() };
    assert_eq!(tx.incidents(&page(Some(next.id))).await?, [same]);
    assert_eq!(tx.incidents(&page(None)).await?, std::slice::from_ref(&next));
    assert_eq!(tx.incidents(&recoup_store::IncidentFilter::unresolved()).await?, [next]);
    Ok(())
}

async fn audit_trail(store: Store) -> Result<()> {
    let entries = [0, 1, 2].map(|n| AuditEntry {
        at: time(n),
        operator: "ops".into(),
        command: "items retry".into(),
        target: format!("item {n}"),
        why: "the bank's fixed it".into(),
    });
    let mut tx = store.begin().await?;
    for entry in &entries {
        tx.audit(entry).await?;
    }
    assert_eq!(tx.audit_trail(2).await?, [entries[2].clone(), entries[1].clone()]);
    Ok(())
}

async fn destination_orders(store: Store) -> Result<()> {
    let mut tx = store.begin().await?;
    tx.set_restored_at("bank", Some(time(1))).await?;
    tx.set_paused("bank", true).await?;
    assert_eq!(tx.destination_orders("bank").await?, DestinationOrders { paused: true, restored_at: Some(time(1)) });
    tx.set_restored_at("bank", None).await?;
    assert_eq!(tx.destination_orders("bank").await?, DestinationOrders { paused: true, restored_at: None });
    assert_eq!(tx.destination_orders("other").await?, DestinationOrders::default());
    Ok(())
}
