//! The bank's own ledger against our `payouts` table, line by line.

use std::collections::BTreeMap;

use recoup::{Decimal, Project, Value, counted, grouped};
use recoup_bank::Transfer;
use recoup_store::{Cursor, Database, Statement};
use serde::Serialize;

use crate::{
    exit::{Failure, Result},
    output::{Cell, Out, Table, Tone},
};

/// One payment, in minor units, as each side has it.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub(super) struct Line {
    supplier: String,
    bank: Option<i64>,
    ours: Option<i64>,
}

/// Reads the table as any other program would, past the engine.
pub(super) async fn payouts(project: &Project) -> Result<Vec<(String, i64)>> {
    let store = Database::connect(project.store.expose(), &project.base, 2, project.lease).await?;
    let query = Statement::parse("select supplier, amount from payouts")?.remove(0);
    let (mut cursor, mut rows) =
        (Cursor::open(&store, &query, Vec::new(), &["supplier".into()], None).await?, Vec::new());
    while let page @ [_, ..] = &cursor.next_page().await?[..] {
        rows.extend_from_slice(page);
    }
    drop(cursor);
    store.close().await;
    let payout = |row: Vec<Value>| match &row[..] {
        [Value::Text(supplier), Value::Int(amount)] => Ok((supplier.to_string(), *amount)),
        _ => Err(Failure::failed(format!("`payouts` has a row that is no payout: {}", Value::List(row)))),
    };
    rows.into_iter().map(payout).collect()
}

/// Pairs each supplier's payments in order. One that is left over stands alone on its line.
pub(super) fn compare(ledger: Vec<Transfer>, payouts: Vec<(String, i64)>) -> Vec<Line> {
    let mut sides: BTreeMap<String, (Vec<i64>, Vec<i64>)> = BTreeMap::new();
    ledger.into_iter().for_each(|transfer| sides.entry(transfer.payee).or_default().0.push(transfer.amount));
    payouts.into_iter().for_each(|(supplier, amount)| sides.entry(supplier).or_default().1.push(amount));
    let lines = sides.into_iter().flat_map(|(supplier, (bank, ours))| {
        let count = bank.len().max(ours.len());
        (0..count).map(move |at| Line {
            supplier: supplier.clone(),
            bank: bank.get(at).copied(),
            ours: ours.get(at).copied(),
        })
    });
    lines.collect()
}

/// Two empty ledgers prove nothing, so they do not agree.
pub(super) fn agree(lines: &[Line]) -> bool {
    !lines.is_empty() && lines.iter().all(|line| line.bank == line.ours)
}

pub(super) fn print(out: &mut Out, lines: &[Line]) {
    let money = |minor_units| Decimal::new(minor_units, 2);
    let mut table = Table::new(["Line by line", "bank's ledger", "our payouts"]);
    for Line { supplier, bank, ours } in lines {
        let verdict =
            if bank == ours { Cell::from("same").toned(Tone::Good) } else { Cell::from("DIFFERS").toned(Tone::Bad) };
        table.row([
            format!("  {supplier}").into(),
            Cell::number(bank.map(money)),
            Cell::number(ours.map(money)),
            verdict,
        ]);
    }
    out.line("");
    table.print(out);
    if agree(lines) {
        let (count, total) = (counted(lines.len() as u64, "payment"), lines.iter().filter_map(|line| line.bank).sum());
        out.toned(Tone::Good, &format!("The ledgers agree: {count}, {} in all, none twice.", grouped(money(total))));
    } else {
        out.toned(Tone::Bad, "The ledgers do not agree.");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_payments_agree() {
        let agrees = |bank: &[(&str, i64)], ours: &[(&str, i64)]| {
            let transfer =
                |&(payee, amount): &(&str, i64)| Transfer { key: String::new(), payee: payee.into(), amount };
            let ours = ours.iter().map(|&(supplier, amount)| (supplier.into(), amount)).collect();
            agree(&compare(bank.iter().map(transfer).collect(), ours))
        };
        assert!(agrees(&[("b", 2), ("a", 1)], &[("a", 1), ("b", 2)]));
        assert!(!agrees(&[("a", 1), ("a", 1)], &[("a", 1)]), "paid twice");
        assert!(!agrees(&[("a", 1)], &[("a", 1), ("b", 2)]), "never paid");
        assert!(!agrees(&[("a", 1), ("b", 2)], &[("a", 2), ("b", 1)]), "the same total");
        assert!(!agrees(&[], &[]));
    }
}
