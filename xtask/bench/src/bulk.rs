//! Operators' commands on very many items and events at once, through the binary.

use crate::{
    Result,
    console::{PROJECT, settle},
    ensure_equal,
    outbox::{ORDINARY, write},
    report::Figures,
    site::Site,
};

pub(crate) fn measure(site: &Site, rows: u64) -> Result<Figures> {
    let refused = ["2026-03-02", "2026-03-03", "2026-03-04"];
    let [retried, resolved, discarded] = tokio::runtime::Runtime::new()?.block_on(settle(site, rows, refused))?;
    write(site, rows, ORDINARY)?;
    site.write("recoup.yaml", [PROJECT.replace("paid: ledger", "order.*: ledger")])?;
    let mut figures = Vec::new();
    let mut time = |name, command: &str| {
        let cost = site.recoup(&command.split(' ').collect::<Vec<_>>(), "")?;
        figures.push((name, cost.seconds));
        Result::Ok(cost.peak_megabytes)
    };
    let peaks = [
        time("seconds, items --json", &format!("items list --run {retried} --json"))?,
        time("seconds, items retry --dry-run", &format!("items retry --run {retried} --dry-run"))?,
        time("seconds, items retry", &format!("items retry --run {retried} --why bench"))?,
        time("seconds, items resolve", &format!("items resolve --run {resolved} --why bench"))?,
        time("seconds, items discard", &format!("items discard --run {discarded} --why bench"))?,
        time("seconds, events --json", "events --topic order.* --json")?,
        time("seconds, events discard", "events discard --topic order.* --state init --why bench")?,
        time("seconds, events replay", "events replay --topic order.* --state discarded --why bench")?,
    ];
    let count = |from: &str| Result::Ok(site.sql(&format!("select count(*) from {from}"))?.map(i64::unsigned_abs));
    ensure_equal("open items", count("recoup_open_item")?, Some(rows))?;
    ensure_equal("critical items", count("recoup_open_item where state = 'critical'")?, Some(0))?;
    for status in ["discarded", "init"] {
        ensure_equal(status, count(&format!("recoup_outbox where status = '{status}'"))?, Some(rows))?;
    }
    figures.push(("peak MB of any", peaks.into_iter().fold(0.0, f64::max)));
    Ok(figures)
}
