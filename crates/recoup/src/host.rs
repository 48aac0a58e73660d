//! Tells whether a lease's holder has died, so that its work need not wait for the lease to end.
//!
//! A wrong answer costs time and never money: the epoch fences a holder that turns out to be alive.

use std::sync::LazyLock;

use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};

/// The same for two processes only if they see the same process ids.
pub(crate) fn identity() -> &'static str {
    static IDENTITY: LazyLock<String> = LazyLock::new(read_identity);
    &IDENTITY
}

fn read_identity() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    match (boot, std::fs::read_link("/proc/self/ns/pid")) {
        (Ok(boot), Ok(namespace)) => format!("{} {}", boot.trim(), namespace.display()),
        _ => uuid::Uuid::new_v4().to_string(),
    }
}

pub(crate) fn is_dead(pid: u32) -> bool {
    i32::try_from(pid).ok().and_then(Pid::from_raw).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

/// Whether the holder of a lease, by its host and process id, may still be there.
pub(crate) fn is_alive((host, pid): &(String, u32)) -> bool {
    !(host == identity() && is_dead(*pid))
}
