//! The example settlement, unchanged, against a healthy bank.

use recoup_bank::{Bank, Behaviour};

use crate::{Result, ensure_equal, report::Figures, site::Site};

const PIPELINE: &str = include_str!("../../../examples/settlement/recoup.yaml");
const INVOICES_PER_SUPPLIER: u64 = 50;

pub(crate) fn measure(site: &Site, rows: u64) -> Result<Figures> {
    let suppliers = rows.div_ceil(INVOICES_PER_SUPPLIER);
    let (mut rng, mut total) = (fastrand::Rng::with_seed(1), 0);
    let header =
        "Directorate,Service Area,Category,Payment Date,Supplier Name,Internal Ref,Cost Centre,Description,Grand Total";
    let invoice = |n: u64| {
        let (pence, day, centre) = (rng.i64(100_000..100_000_000), rng.u8(1..=28), rng.u16(..900));
        total += pence;
        format!(
            "Works,Roads and Bridges   ,Supplies & Services,{day:02} March 2026,SUPPLIER {} TRADING LTD,{},C{centre:04},\
             WINTER MAINTENANCE      M,\"{},{:03}.{:02}\"",
            n * 1_000_003 % suppliers,
            5_000_000 + n,
            pence / 100_000,
            pence / 100 % 1000,
            pence % 100
        )
    };
    site.write(
        "invoices.csv",
        ["Invoices for March,,,", ",,,", header].map(str::to_owned).into_iter().chain((0..rows).map(invoice)),
    )?;
    site.write("recoup.yaml", [PIPELINE])?;
    let bank = Bank::start(Behaviour::default())?;
    let cost = site.recoup(&["run", "settlement"], &bank.url())?;

    let ledger = bank.ledger();
    let paid = (ledger.len() as u64, ledger.iter().map(|transfer| transfer.amount).sum::<i64>());
    ensure_equal("the bank's payments and their sum", paid, (suppliers, total))?;
    ensure_equal("the sum of payouts", site.sql("select sum(amount) from payouts")?, Some(total))?;
    ensure_equal("events", site.count_lines("ledger.jsonl")? as u64, suppliers)?;
    let requests = bank.requests();
    let paying = requests.last().zip(requests.first()).map(|(last, first)| last.at - first.at).unwrap_or_default();
    Ok(vec![("seconds", cost.seconds), ("of which paying", paying.as_secs_f64()), ("peak MB", cost.peak_megabytes)])
}
