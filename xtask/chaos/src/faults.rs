//! The seeded schedule of faults. They overlap, but each strikes something that no other is striking.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Write,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use recoup_bank::{Behaviour, Fault};
use serde::Serialize;
use tokio::{
    sync::{Mutex, MutexGuard},
    task::{JoinSet, block_in_place},
    time::sleep,
};

use crate::{
    PATIENCE, Result,
    history::Process,
    lock, now, wait_for,
    world::{Node, Trouble, World, healthy_bank},
};

/// How long a fault waits for something to strike.
const AMBUSH: Duration = Duration::from_secs(3);
const PROGRESS_EVERY: Duration = Duration::from_secs(30);

/// Of 1000 transfer requests.
const LOST_REPLIES: [(Fault, u32); 9] = [
    (Fault::DropAfterPaying, 30),
    (Fault::DropBeforePaying, 30),
    (Fault::ErrorAfterPaying, 30),
    (Fault::ErrorBeforePaying, 30),
    (Fault::CutShort, 10),
    (Fault::Throttle, 10),
    (Fault::HangAfterPaying, 4),
    (Fault::HangBeforePaying, 4),
    (Fault::PayLate, 4),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    Kill,
    /// The others cannot tell that it has died, and must wait for its lease to run out.
    KillUnseen,
    Freeze,
    Skew,
    DatabaseCrash,
    CutAfterCommit,
    /// After a step that is one statement, and so has no COMMIT.
    CutAfterStatement,
    BankOutage,
    BankLostReplies,
    ConsumerOutage,
    ConsumerLostReplies,
    BrokerOutage,
}

/// How many faults of each kind have landed.
pub(crate) type Landed = BTreeMap<Kind, usize>;

#[derive(Default)]
struct Targets {
    database: Mutex<()>,
    proxy: Mutex<()>,
    bank: Mutex<()>,
    consumer: Mutex<()>,
    broker: Mutex<()>,
}

/// Injects faults until the run has all that it was asked for, or gets no nearer to that. All are over on return.
pub(crate) async fn inject(world: &Arc<World>) -> Result<Landed> {
    let (options, targets, began) = (&world.options, Arc::new(Targets::default()), Instant::now());
    let (mut dice, mut log) = (options.dice("faults", 0), File::create(world.folder.join("faults.log"))?);
    let mut landed: Landed = deck(world).into_iter().map(|kind| (kind, 0)).collect();
    let (mut hand, mut striking) = (Vec::new(), JoinSet::new());
    let (mut lacking, mut lacking_since, mut told_at) = (usize::MAX, began, began);
    let mut note = |landed: &mut Landed, (kind, from, has_landed): (Kind, i64, bool)| {
        *landed.entry(kind).or_default() += usize::from(has_landed);
        writeln!(log, "{from} {} {kind:?} {}", now(), if has_landed { "landed" } else { "missed" })
    };
    loop {
        while let Some(over) = striking.try_join_next() {
            note(&mut landed, over??)?;
        }
        let faults: usize = landed.values().sum();
        let payments = lock(&world.jobs).values().filter(|job| job.must_pay()).map(|job| job.owed.len()).sum();
        let lacks = landed.values().filter(|count| **count == 0).count()
            + options.faults.saturating_sub(faults)
            + options.payments.saturating_sub(payments);
        if lacks < lacking {
            (lacking, lacking_since) = (lacks, Instant::now());
        }
        if began.elapsed() >= options.minutes && (lacks == 0 || lacking_since.elapsed() > PATIENCE) {
            break;
        }
        if told_at.elapsed() >= PROGRESS_EVERY {
            told_at = Instant::now();
            eprintln!("{:>5} s: {faults} faults, {payments} payments begun", began.elapsed().as_secs());
        }
        sleep(Duration::from_millis(dice.u64(options.every_ms / 4..=options.every_ms * 7 / 4))).await;
        if hand.is_empty() {
            hand = deck(world);
            dice.shuffle(&mut hand);
        }
        let (world, targets, dice, kind) = (Arc::clone(world), Arc::clone(&targets), dice.fork(), hand.remove(0));
        striking.spawn(async move { Result::Ok((kind, now(), strike(&world, &targets, kind, dice).await?)) });
    }
    while let Some(over) = striking.join_next().await {
        note(&mut landed, over??)?;
    }
    Ok(landed)
}

/// Each round of the schedule is this, shuffled.
fn deck(world: &World) -> Vec<Kind> {
    use Kind::*;
    let mut deck = vec![Kill, Kill, KillUnseen, Freeze, Freeze, Skew, DatabaseCrash];
    deck.extend([CutAfterCommit, CutAfterCommit, CutAfterStatement]);
    deck.extend([BankOutage, BankLostReplies, ConsumerOutage, ConsumerLostReplies]);
    deck.extend(world.broker.as_ref().map(|_| BrokerOutage));
    deck
}

/// Makes one fault and ends it. True if it landed.
async fn strike(world: &World, targets: &Targets, kind: Kind, mut dice: Rng) -> Result<bool> {
    let target = match kind {
        Kind::Kill | Kind::KillUnseen | Kind::Freeze | Kind::Skew => return strike_node(world, kind, dice).await,
        Kind::DatabaseCrash => &targets.database,
        Kind::CutAfterCommit | Kind::CutAfterStatement => &targets.proxy,
        Kind::BankOutage | Kind::BankLostReplies => &targets.bank,
        Kind::ConsumerOutage | Kind::ConsumerLostReplies => &targets.consumer,
        Kind::BrokerOutage => &targets.broker,
    };
    let Ok(_alone) = tokio::time::timeout(AMBUSH, target.lock()).await else { return Ok(false) };
    let (bank, proxy, length) = (&world.bank, &world.proxy, Duration::from_millis(dice.u64(200..1500)));
    match (kind, &world.broker) {
        (Kind::CutAfterCommit | Kind::CutAfterStatement, _) => {
            let before = proxy.cuts();
            match kind {
                Kind::CutAfterCommit => proxy.cut_after(b"; commit\0", dice.usize(1..=4)),
                _ => proxy.cut_after_executing(b"set_config('synchronous_commit'", 1),
            }
            wait_for(AMBUSH, || proxy.cuts() > before).await;
            proxy.disarm();
            Ok(proxy.cuts() > before)
        }
        (Kind::BankOutage, _) => Ok(spell(length, |on| bank.set_down(on), || bank.traffic()).await),
        (Kind::BankLostReplies, _) => {
            let rates = |on| if on { LOST_REPLIES.into() } else { Vec::new() };
            let set = |on| bank.set_behaviour(Behaviour { rates: rates(on), ..healthy_bank(&world.options) });
            Ok(spell(length, set, || bank.traffic()).await)
        }
        (Kind::ConsumerOutage | Kind::ConsumerLostReplies, _) => {
            let trouble = if kind == Kind::ConsumerOutage { Trouble::Down } else { Trouble::Flaky };
            let set = |on: bool| world.consumer.log().trouble = on.then_some(trouble);
            Ok(spell(length, set, || world.consumer.traffic()).await)
        }
        (Kind::BrokerOutage, Some(broker)) => {
            broker.set_down(true)?;
            sleep(2 * length).await;
            let waiting = world.query::<(i32,)>("select 1 from recoup_outbox_open where topic <> 'shop' limit 1").await;
            broker.set_down(false)?;
            Ok(!waiting?.is_empty())
        }
        _ => {
            block_in_place(|| world.postgres.restart());
            Ok(true)
        }
    }
}

/// Waits for traffic, and turns a trouble on for `length`. True if a request met it.
///
/// One that lay in wait would fail each probe of an open breaker, and the work would stand still.
async fn spell(length: Duration, set: impl Fn(bool), traffic: impl Fn() -> (usize, usize)) -> bool {
    let (requests, troubled) = traffic();
    if wait_for(AMBUSH, || traffic().0 > requests + 1).await {
        set(true);
        sleep(length).await;
        set(false);
    }
    traffic().1 > troubled
}

async fn strike_node(world: &World, kind: Kind, mut dice: Rng) -> Result<bool> {
    let (nodes, lease) = (&world.nodes, world.options.lease());
    let Some(mut node) = victim(world, kind, &mut dice).await? else { return Ok(false) };
    nodes.revive(&mut node).await?;
    match kind {
        Kind::Kill => nodes.kill(&mut node, Duration::ZERO).await?,
        Kind::KillUnseen => nodes.kill(&mut node, lease * 3 / 2).await?,
        Kind::Skew => nodes.skew(&mut node, dice.i64(1..=30) * if dice.bool() { 1 } else { -1 }).await?,
        // A long one outlasts the lookups, so that another node has sent its payments again.
        _ => return nodes.freeze(&mut node, lease + Duration::from_secs(if dice.u8(..3) == 0 { 5 } else { 1 })).await,
    }
    Ok(true)
}

/// A free node, if possible the one that last took on some kind of work.
async fn victim<'a>(world: &'a World, kind: Kind, dice: &mut Rng) -> Result<Option<MutexGuard<'a, Node>>> {
    let work = ["items:bank", "items:bank", "%:settlement", "events:"][dice.usize(..4)];
    let latest =
        format!("select process from takings where lease like '{work}%' and process > 0 order by tick desc limit 1");
    let mut places = vec![0, 1, 2];
    dice.shuffle(&mut places);
    let busy = world.query::<(Process,)>(&latest).await?.pop().map(|(process,)| process);
    let serving = lock(&world.nodes.serving).clone();
    places.sort_by_key(|place| serving[*place].as_ref().is_none_or(|(process, _)| Some(*process) != busy));
    // With Kafka a skewed node relays nothing, so one keeps its clock.
    places.retain(|place| kind != Kind::Skew || world.broker.is_none() || *place > 0);
    Ok(places.into_iter().find_map(|place| world.nodes.all[place].try_lock().ok()))
}
