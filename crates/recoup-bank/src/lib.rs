//! A faulty bank on loopback, for Recoup's demo, tests and benchmarks.
//!
//! It shares no code with Recoup, so its ledger can judge it. Unless told to deduplicate, it pays every request that
//! it applies: a repeated payment shows as a second line.
//!
//! | request | reply |
//! |---|---|
//! | `POST /transfers`, with an `Idempotency-Key` and `{"payee": text, "amount": integer}` | 201 `{"id", "state": "paid"}`, or 400 `{"code": "BAD_REQUEST"}` |
//! | `GET /transfers/KEY` | 200 `{"state": "paid", …}` or `{"state": "pending"}`, or 404 `{"code": "NO_SUCH_TRANSFER"}` |
//! | `GET /ledger` | every transfer, oldest first |
//!
//! ```
//! use recoup_bank::{Bank, Behaviour, Fault};
//!
//! let bank = Bank::start(Behaviour::default().script("Acme", [Fault::HangAfterPaying]))?;
//! assert!(bank.url().starts_with("http://127.0.0.1:"));
//! assert!(bank.ledger().is_empty());
//! # Ok::<(), std::io::Error>(())
//! ```

mod behaviour;
mod books;
mod routes;
mod server;
mod timer;

pub use behaviour::{Behaviour, Fault, Script};
pub use books::{Request, RequestKind, Transfer};
pub use server::Bank;
