//! Starts one job after another through the nodes' API, as a user would.

use std::{
    fs,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    POLL, Result,
    history::{Books, Fate, Job, is_final},
    lock,
    plan::plan,
    world::{TOKEN, World},
};

/// Ends once it is calm and its last job has ended.
pub(crate) async fn feed(world: Arc<World>) -> Result {
    while !world.is_calm.load(Ordering::Relaxed) {
        let (number, fate, request) = next_job(&world)?;
        let (status, started) = call(&world, "runs", Some(&request)).await?;
        let run = started["run"].as_str().ok_or_else(|| format!("job {number} was refused: {status} {started}"))?;
        update(&world, number, |job| job.run = run.to_owned());
        if fate == Fate::IsCancelled {
            sleep(Duration::from_millis(world.options.dice("cancel", number).u64(..3000))).await;
            call(&world, &format!("runs/{run}/cancel"), Some(&json!({ "why": "chaos" }))).await?;
        }
        let states = format!("select state from claims where run = '{}'", run.replace('\'', "''"));
        while !world.query::<(String,)>(&states).await?.iter().any(|(state,)| is_final(state)) {
            sleep(8 * POLL).await;
        }
        let (status, report) = call(&world, &format!("runs/{run}"), None).await?;
        update(&world, number, |job| {
            job.claimed_books = status.is_success().then(|| books(&report["tasks"]["import"]))
        });
    }
    Ok(())
}

fn next_job(world: &World) -> Result<(usize, Fate, Value)> {
    let mut jobs = lock(&world.jobs);
    let number = jobs.len();
    let (job, csv) = plan(&world.options, number);
    fs::write(world.folder.join(format!("jobs/{number}.csv")), csv)?;
    let (fate, total) = (job.fate, job.true_books.amount_read + i64::from(job.fate == Fate::Fails));
    let params = json!({ "job": number, "rows": job.true_books.read, "total": total });
    jobs.insert(number, job);
    Ok((number, fate, json!({ "pipeline": "settlement", "date": "2026-03-31", "params": params })))
}

fn update(world: &World, number: usize, change: impl FnOnce(&mut Job)) {
    lock(&world.jobs).get_mut(&number).map(change);
}

/// Asks one node after another until one answers. Each of our requests is safe to repeat.
async fn call(world: &World, path: &str, body: Option<&Value>) -> Result<(StatusCode, Value)> {
    let client = &world.nodes.client;
    loop {
        let node = lock(&world.nodes.serving)[fastrand::usize(..3)].clone();
        if let Some((_, url)) = node {
            let url = format!("{url}/api/v1/{path}");
            let request = match body {
                Some(body) => client.post(url).header("content-type", "application/json").body(body.to_string()),
                None => client.get(url),
            };
            if let Ok(reply) = request.bearer_auth(TOKEN).send().await
                && let status = reply.status()
                && !status.is_server_error()
                && let Ok(text) = reply.text().await
            {
                return match status.as_u16() {
                    200..300 | 404 | 409 => Ok((status, serde_json::from_str(&text)?)),
                    _ => Err(format!("{path}: {status} {text}").into()),
                };
            }
        }
        sleep(POLL).await;
    }
}

fn books(task: &Value) -> Books {
    let count = |value: &Value| value.as_i64().unwrap_or_default();
    let amount = |name| task["totals"]["amount"][name].as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
    Books {
        read: count(&task["read"]),
        written: count(&task["written"]),
        duplicates: count(&task["skipped"]["duplicate"]),
        invalid: count(&task["skipped"]["invalid"]),
        amount_read: amount("read"),
        amount_written: amount("written"),
        amount_skipped: amount("skipped"),
    }
}
