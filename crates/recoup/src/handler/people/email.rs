//! A destination that is a mailbox: its settings are here, and `smtp` acts on them.

use std::path::PathBuf;

use recoup_core::named_enum;

use crate::Secret;

/// Mail over SMTP, for alerts. It needs the cargo feature `email`.
#[derive(Debug, Clone, Default)]
pub struct Email {
    /// The server's name or address.
    pub host: String,
    /// By default 587, 465 or 25, as `tls` has it.
    pub port: Option<u16>,
    /// How the connection is protected. By default STARTTLS, or on port 465 TLS from the start.
    pub tls: Option<MailSecurity>,
    /// A PEM file of the certificates to trust in place of the system's, relative to the project's folder.
    pub ca: Option<PathBuf>,
    /// The name and the password.
    pub login: Option<(Secret, Secret)>,
    /// The sender, such as `Recoup <recoup@example.com>`.
    pub from: String,
    /// The recipients.
    pub to: Vec<String>,
}

named_enum! {
    /// How a connection to a mail server is protected.
    pub enum MailSecurity as "kind of TLS" {
        /// It starts in the clear, and nothing is sent unless the server then takes up TLS.
        StartTls = "starttls",
        /// TLS from the start.
        Implicit = "implicit",
        /// Not at all.
        None = "none",
    }
}

impl Email {
    /// Mail through `host`, with STARTTLS and no login.
    pub fn new(host: &str, from: &str, to: &str) -> Self {
        Self { host: host.to_owned(), from: from.to_owned(), to: vec![to.to_owned()], ..Self::default() }
    }
}
