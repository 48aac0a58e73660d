//! What went wrong, from the bank's records, and what Recoup did about it, from its own.

use recoup::{Attempt, Engine, ItemFilter, ItemState};
use recoup_bank::{Bank, Fault};
use serde::Serialize;

use crate::{
    exit::Result,
    output::{Out, Table},
};

#[derive(Serialize)]
pub(super) struct Trouble {
    pub item: i64,
    supplier: String,
    bank: &'static str,
    recoup: String,
}

pub(super) async fn troubles(engine: &Engine, bank: &Bank) -> Result<Vec<Trouble>> {
    let (requests, mut troubles) = (bank.requests(), Vec::new());
    for item in engine.items(&ItemFilter::default()).await? {
        let mut its_own = requests.iter().filter(|request| request.key == item.idempotency_key);
        let Some((supplier, fault)) = its_own.find_map(|request| Some((request.payee.clone(), request.fault?))) else {
            continue;
        };
        let attempts = engine.item(item.id).await?.attempts;
        let mut steps: Vec<_> = attempts.iter().skip(1).filter_map(step).collect();
        steps.dedup();
        steps.extend((item.state == ItemState::Refused).then_some("booked it as returned, and paged nobody"));
        troubles.push(Trouble { item: item.id, supplier, bank: deed(fault), recoup: steps.join("; ") });
    }
    Ok(troubles)
}

pub(super) fn print(out: &mut Out, troubles: &[Trouble]) {
    let mut table = Table::new(["What went wrong", "the bank", "Recoup"]);
    troubles.iter().for_each(|trouble| table.row([&format!("  {}", trouble.supplier), trouble.bank, &trouble.recoup]));
    out.line("");
    table.print(out);
    out.line("Both 500s look the same. A plain retry would have paid one of them twice.");
}

fn deed(fault: Fault) -> &'static str {
    match fault {
        Fault::HangAfterPaying => "paid, then timed out",
        Fault::ErrorAfterPaying => "paid, then answered 500",
        Fault::ErrorBeforePaying => "answered 500, unpaid",
        Fault::Throttle => "answered 429",
        Fault::Refuse => "refused: account closed",
        _ => "failed",
    }
}

fn step(attempt: &Attempt) -> Option<&'static str> {
    match (&*attempt.action, &*attempt.outcome) {
        ("send", _) => Some("sent it again"),
        ("lookup", "delivered") => Some("asked: paid, so not sent again"),
        ("lookup", "absent") => Some("asked until sure: unpaid"),
        _ => None,
    }
}
