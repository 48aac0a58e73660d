//! Makes up a settlement job: its file of invoices, and what must come of it.

use std::fmt::Write;

use crate::{
    Options,
    history::{Books, Fate, Job},
};

/// The job, with nothing observed yet, and its CSV.
pub(crate) fn plan(options: &Options, number: usize) -> (Job, String) {
    let mut dice = options.dice("job", number);
    // The first few cover each fate, so that a short run does.
    let fate = match if number < 3 { number } else { dice.usize(..16) } {
        1 => Fate::Fails,
        2 => Fate::IsCancelled,
        _ => Fate::Succeeds,
    };
    let size = options.job_size as usize;
    let mut job = Job { number, fate, owed: vec![0; dice.usize(size / 2..=size * 3 / 2)], ..Job::default() };
    let payees = job.owed.len();
    let (mut books, mut lines) = (Books::default(), Vec::new());
    for invoice in 0..payees + payees / 4 {
        let (payee, amount) = (if invoice < payees { invoice } else { dice.usize(..payees) }, dice.i64(1..10_000_000));
        job.owed[payee] += amount;
        job.invoiced.push(amount);
        lines.push(format!("{invoice},{payee},{}.{:02}", amount / 100, amount % 100));
        (books.written, books.amount_written) = (books.written + 1, books.amount_written + amount);
        match dice.u8(..100) {
            0 | 1 => {
                lines.push(lines[lines.len() - 1].clone());
                (books.duplicates, books.amount_skipped) = (books.duplicates + 1, books.amount_skipped + amount);
            }
            2 => {
                lines.push(format!("{invoice},{payee},unreadable"));
                books.invalid += 1;
            }
            _ => {}
        }
    }
    dice.shuffle(&mut lines);
    (books.read, books.amount_read) = (lines.len() as i64, books.amount_written + books.amount_skipped);
    job.true_books = books;
    let mut csv = "invoice,payee,amount\n".to_owned();
    for line in lines {
        let _ = writeln!(csv, "{line}");
    }
    (job, csv)
}
