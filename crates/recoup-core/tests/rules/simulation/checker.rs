//! Judges a finished history from the provider's ledger and the books. It uses nothing of the rules.

/// What can be seen of one payment afterwards.
#[derive(Debug)]
pub(super) struct Evidence {
    /// How often the provider paid it.
    pub paid: usize,
    /// How often `on_delivered` committed.
    pub booked: usize,
    /// How often `on_refused` committed.
    pub written_off: usize,
    /// Its state, as a listing shows it.
    pub state: &'static str,
    /// Whether a person is told that it is certainly unpaid.
    pub shown_unpaid: bool,
}

pub(super) fn judge(payments: &[Evidence]) -> Result<(), String> {
    for (key, payment) in payments.iter().enumerate() {
        let fault = match (payment.state, payment.paid, payment.booked, payment.written_off) {
            (_, 2.., _, _) => "paid twice",
            (_, 1, _, _) if payment.shown_unpaid => "paid, but shown as unpaid",
            ("delivered" | "resolved", 1, 1, 0)
            | ("refused", 0, 0, 1)
            | ("discarded" | "withdrawn", 0, 0, 0)
            | ("critical", _, 0, 0) => continue,
            ("delivered" | "resolved" | "refused" | "discarded" | "withdrawn" | "critical", ..) => "lost",
            _ => "stuck",
        };
        return Err(format!("payment {key} is {fault}: {payment:?}"));
    }
    Ok(())
}
