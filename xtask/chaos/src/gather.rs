//! Reads the history from the bank, the receivers and the tables, once the nodes have stopped.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufWriter, Write},
    mem::take,
    process::Command,
    time::Instant,
};

use recoup_bank::{Fault, RequestKind};

use crate::{
    Result,
    history::{Asked, Claim, Ending, History, Intent, Job, Process, Request, Row, Taking},
    lock, now,
    world::World,
};

const STAMPED: &str = "job, id, amount, writer, tick, transaction";

pub(crate) async fn gather(world: &World, ending: Ending) -> Result<History> {
    let (jobs, freezes) = (take(&mut *lock(&world.jobs)), take(&mut *lock(&world.nodes.freezes)));
    let mut history = History { jobs, freezes, ending, ..History::default() };
    read_bank(world, &mut history);
    read_receivers(world, &mut history)?;
    read_business(world, &mut history).await?;
    read_claims(world, &mut history).await?;
    Ok(history)
}

/// Adds the history and a dump of the database to the run's folder.
pub(crate) fn save(world: &World, history: &History) -> Result {
    let mut file = BufWriter::new(File::create(world.folder.join("history.txt"))?);
    // One record a line, for grep.
    file.write_all(format!("{history:?}").replace("}, ", "},\n").as_bytes())?;
    file.flush()?;
    let mut dump = Command::new(world.postgres.bin("pg_dump"));
    let status = dump.arg("--file").arg(world.folder.join("database.sql")).arg(&world.database_url).status()?;
    if status.success() { Ok(()) } else { Err(format!("pg_dump failed ({status})").into()) }
}

fn read_bank(world: &World, history: &mut History) {
    for transfer in world.bank.ledger() {
        match payment(history, &transfer.payee) {
            Some((job, payee)) => job.ledger.push((payee, transfer.amount)),
            None => history.stray_payments.push(transfer.payee),
        }
    }
    for transfer in world.bank.deduplicated() {
        match payment(history, &transfer.payee) {
            Some((job, payee)) => job.deduplicated.push(payee),
            None => history.stray_payments.push(transfer.payee),
        }
    }
    let (instant, micros) = (Instant::now(), now());
    for request in world.bank.requests() {
        let kind = match (request.kind, request.fault) {
            (RequestKind::Lookup, None) => Asked::Lookup,
            (RequestKind::Transfer, fault) => Asked::Transfer {
                sender: request.sender.parse().unwrap_or_default(),
                is_doubtful: fault.is_some_and(|fault| fault != Fault::Throttle),
            },
            _ => continue,
        };
        // A lookup has no payee if no transfer request came before it.
        if let Some((job, payee)) = payment(history, &request.payee) {
            job.requests.push(Request { payee, at: micros - (instant - request.at).as_micros() as i64, kind });
        }
    }
}

fn read_receivers(world: &World, history: &mut History) -> Result {
    let streamed = world.broker.as_ref().map(|broker| broker.arrivals()).transpose()?.unwrap_or_default();
    let mut log = world.consumer.log();
    history.pages = take(&mut log.pages);
    for arrival in take(&mut log.arrivals).into_iter().chain(streamed) {
        if arrival.topic != "payouts" {
            history.order_arrivals.push(arrival);
        } else if let Some((job, payee)) = payment(history, &arrival.key) {
            job.announcements.push((payee, arrival.id));
        } else {
            history.stray_events.push(arrival.key);
        }
    }
    Ok(())
}

async fn read_business(world: &World, history: &mut History) -> Result {
    for table in ["invoices", "postings", "payouts", "journal"] {
        let step = if table == "journal" { "step" } else { "''" };
        let rows: Vec<(i32, i32, i64, Process, i64, i64, String)> =
            world.query(&format!("select {STAMPED}, {step} from {table}")).await?;
        for (job, id, amount, writer, tick, transaction, step) in rows {
            let job = history.jobs.get_mut(&job.try_into()?).ok_or_else(|| format!("{table} has a row of no job"))?;
            let row = Row { id: id.try_into()?, amount, writer, tick, transaction };
            match table {
                "invoices" => job.invoices.push(row),
                "postings" => job.postings.push(row),
                "payouts" => job.payouts.push(row),
                _ => job.journal.push((step, row)),
            }
        }
    }
    for job in history.jobs.values_mut() {
        job.is_swept = world.folder.join(format!("jobs/{}.swept", job.number)).exists();
    }
    history.orders = world.query("select number, key from orders").await?.into_iter().collect();
    history.fires = world.query("select micros(logical_time), micros(at) from fires").await?;
    Ok(())
}

async fn read_claims(world: &World, history: &mut History) -> Result {
    let mut claims: HashMap<String, Vec<Claim>> = HashMap::new();
    for (run, state, tick) in world.query("select run, state, tick from claims order by tick").await? {
        claims.entry(run).or_default().push(Claim { state, tick });
    }
    for job in history.jobs.values_mut() {
        job.claims = claims.remove(&job.run).unwrap_or_default();
    }
    let intents: Vec<(String, Process, i64)> = world.query("select item_key, sender, micros(at) from intents").await?;
    for (key, sender, at) in intents {
        if let Some((job, payee)) = payment(history, &key) {
            job.intents.push(Intent { payee, sender, at });
        }
    }
    let takings = world.query("select lease, process, tick from takings order by tick").await?;
    history.takings = takings.into_iter().map(|(lease, process, tick)| Taking { lease, process, tick }).collect();
    Ok(())
}

/// The job and payee that a name such as `12/345` stands for.
fn payment<'a>(history: &'a mut History, name: &str) -> Option<(&'a mut Job, usize)> {
    let (job, payee) = name.split_once('/')?;
    let (job, payee) = (history.jobs.get_mut(&job.parse().ok()?)?, payee.parse().ok()?);
    (payee < job.owed.len()).then_some((job, payee))
}
