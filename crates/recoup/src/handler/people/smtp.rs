//! Checks an [`Email`] destination, and sends each alert as one plain-text mail.

use std::{path::Path, time::Duration};

use async_trait::async_trait;
use lettre::{
    AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor,
    message::{
        Mailbox,
        header::{ContentType, HeaderName, HeaderValue},
    },
    transport::smtp::{
        self, AsyncSmtpTransportBuilder,
        authentication::Credentials,
        client::{Certificate, CertificateStore, Tls, TlsParameters, TlsParametersBuilder},
    },
};

use super::{Email, ForAlerts, MailSecurity, Teller, facts, fitted, headline, without_secret};
use crate::{
    Alert, Error, Result, Secret,
    define::Under,
    handler::{Handler, Outcome, Reply},
};

const LONGEST_SUBJECT: usize = 200;
const LONGEST_PARAGRAPH: usize = 16 * 1024;
/// What every server must take for one mail.
const MOST_RECIPIENTS: usize = 100;
const NOT_SENT: Outcome = Outcome::NotApplied { retry_after: None };

struct Mailer {
    transport: AsyncSmtpTransportBuilder,
    security: MailSecurity,
    tls: TlsParametersBuilder,
    password: Secret,
    from: Mailbox,
    to: Vec<Mailbox>,
}

impl Email {
    /// Checks the settings. It makes no connection, and reads no file but `ca`.
    pub(crate) fn open(&self, base: &Path, timeout: Duration) -> Result<impl Handler + use<>> {
        if url::Host::parse(&self.host).is_err() && self.host.parse::<std::net::IpAddr>().is_err() {
            return Err(Error::usage("expected a name such as smtp.example.com, with no scheme or port").under("host"));
        }
        if !(1..=MOST_RECIPIENTS).contains(&self.to.len()) {
            return Err(Error::usage(format!("needs 1 to {MOST_RECIPIENTS} addresses")).under("to"));
        }
        let (security, usual_port) = match (self.tls, self.port) {
            (Some(MailSecurity::Implicit), _) | (None, Some(465)) => (MailSecurity::Implicit, 465),
            (Some(MailSecurity::None), _) => (MailSecurity::None, 25),
            _ => (MailSecurity::StartTls, 587),
        };
        let mut transport = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&self.host)
            .port(self.port.unwrap_or(usual_port))
            .timeout(Some(timeout));
        if let Some((name, password)) = &self.login {
            if security == MailSecurity::None {
                return Err(Error::usage("`none` would send the password in the clear").under("tls"));
            }
            transport = transport.credentials(Credentials::new(name.expose().into(), password.expose().into()));
        }
        Ok(ForAlerts(Mailer {
            transport,
            security,
            tls: self.trust(base).under("ca")?,
            password: self.login.clone().unwrap_or_default().1,
            from: mailbox(&self.from).under("from")?,
            to: self.to.iter().map(|to| mailbox(to)).collect::<Result<_>>().under("to")?,
        }))
    }

    fn trust(&self, base: &Path) -> Result<TlsParametersBuilder> {
        let tls = TlsParameters::builder(self.host.clone());
        let Some(path) = &self.ca else { return Ok(tls) };
        let pem = crate::handler::pem::read(&base.join(path))
            .map_err(|error| Error::usage(format!("cannot read it: {error}")))?;
        let has_any = String::from_utf8_lossy(&pem).contains("BEGIN CERTIFICATE");
        let ca = Certificate::from_pem(&pem).ok().filter(|_| has_any);
        let ca = ca.ok_or_else(|| Error::usage("holds no certificate in PEM form"))?;
        let tls = tls.certificate_store(CertificateStore::None).add_root_certificate(ca);
        tls.clone().build().map(|_| tls).map_err(Error::usage)
    }
}

#[async_trait]
impl Teller for Mailer {
    async fn tell(&self, id: &str, alert: &Alert) -> Reply<Outcome> {
        let reply = match (self.message(id, alert), self.secured().await) {
            (Ok(message), Ok(transport)) => self.send(transport, message).await,
            (Err(error), _) => Reply::new(Outcome::Refused, format!("the mail cannot be built: {error}")),
            (_, Err(error)) => Reply::new(NOT_SENT, format!("cannot set up TLS: {error}")),
        };
        without_secret(reply, &self.password)
    }
}

impl Mailer {
    /// Off the runtime, since reading the system's certificates is slow.
    async fn secured(&self) -> Result<AsyncSmtpTransportBuilder> {
        let wrap = match self.security {
            MailSecurity::StartTls => Tls::Required,
            MailSecurity::Implicit => Tls::Wrapper,
            MailSecurity::None => return Ok(self.transport.clone()),
        };
        let tls = self.tls.clone();
        let built = tokio::task::spawn_blocking(|| tls.build()).await.map_err(Error::failed)?;
        Ok(self.transport.clone().tls(wrap(built.map_err(Error::failed)?)))
    }

    async fn send(&self, transport: AsyncSmtpTransportBuilder, message: Message) -> Reply<Outcome> {
        let send = async |to_some: bool| {
            let transport = transport.clone().allow_partial_recipients(to_some).build::<Tokio1Executor>();
            transport.send(message.clone()).await
        };
        match send(false).await {
            Ok(answer) => {
                Reply::new(Outcome::Delivered, format!("{} {}", answer.code(), answer.first_line().unwrap_or_default()))
            }
            // One dead address must not keep a page from the others, nor go unnoticed.
            Err(error) if error.is_permanent() && self.to.len() > 1 && send(true).await.is_ok() => {
                Reply::new(Outcome::Refused, format!("{} (the other recipients have it)", in_words(&error)))
            }
            Err(error) if error.is_permanent() => Reply::new(Outcome::Refused, in_words(&error)),
            Err(error) => Reply::new(Outcome::Unknown, in_words(&error)),
        }
    }

    fn message(&self, id: &str, alert: &Alert) -> Result<Message, lettre::error::Error> {
        let paragraph = |text: &str| fitted(text, LONGEST_PARAGRAPH, |_| None);
        let mut body = paragraph(&alert.summary) + "\n\n";
        for (label, fact) in facts(alert).into_iter().chain(alert.link.clone().map(|link| ("Console", link))) {
            body += &format!("{label}: {}\n", paragraph(&fact));
        }
        // A reader would decode what stands between `=?` and `?=`.
        let subject = format!("[Recoup] {}", headline(alert).replace("=?", "= ?"));
        let automatic = HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into());
        let named = |name: &str| format!("<{name}@{}>", self.from.email.domain());
        let mut mail = self.to.iter().cloned().fold(Message::builder(), |mail, to| mail.to(to));
        if let Some(thread) = &alert.dedup_key {
            mail = mail.references(named(thread));
        }
        mail.from(self.from.clone())
            .message_id(Some(named(id)))
            .subject(fitted(&subject, LONGEST_SUBJECT, |_| None))
            .raw_header(automatic)
            .header(ContentType::TEXT_PLAIN)
            .body(body)
    }
}

fn mailbox(text: &str) -> Result<Mailbox> {
    let parsed = text.parse().ok().filter(|_| !text.contains(char::is_control));
    parsed.ok_or_else(|| Error::usage(format!("{text:?} is no address; write it like `Ops <ops@example.com>`")))
}

fn in_words(error: &smtp::Error) -> String {
    error.to_string().replace(char::is_control, " ")
}
