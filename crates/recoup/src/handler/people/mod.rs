//! Destinations that people read: Slack, PagerDuty and mail. They take alerts alone, and word them alike.

mod email;
mod pagerduty;
mod slack;
#[cfg(feature = "email")]
mod smtp;

use std::{path::Path, time::Duration};

use async_trait::async_trait;
pub use email::{Email, MailSecurity};
pub use pagerduty::{PagerDuty, Severity};
pub use slack::Slack;

use super::{Event, Handler, Http, Outcome, Queue, Reply, is_loopback};
use crate::{Alert, AlertAction, Error, Result, Secret};

/// Tells people of one alert.
#[async_trait]
trait Teller: Send + Sync + 'static {
    /// `id` is the same on each delivery of the alert.
    async fn tell(&self, id: &str, alert: &Alert) -> Reply<Outcome>;
}

struct ForAlerts<T>(T);

#[async_trait]
impl<T: Teller> Handler for ForAlerts<T> {
    async fn publish(&self, _queue: Queue, events: &[Event]) -> Reply<Outcome> {
        let [event] = events else { return Reply::new(Outcome::Refused, "it takes one alert at a time") };
        match Alert::of(event) {
            Ok(alert) => self.0.tell(&event.id, &alert).await,
            Err(error) => Reply::new(Outcome::Refused, error.to_string()),
        }
    }
}

/// Posts JSON to a service, and judges the reply by its status, as for any event.
struct Poster {
    client: Box<dyn Handler>,
    secret: Secret,
}

impl Poster {
    /// `secret` is kept out of the notes, whatever its length.
    fn open(url: &Secret, secret: Secret, timeout: Duration) -> Result<Self> {
        let client = Http { idempotency_header: None, ..Http::new(url.clone()) }.open(Path::new(""), timeout)?;
        if !url::Url::parse(url.expose()).is_ok_and(|url| url.scheme() == "https" || is_loopback(&url)) {
            return Err(Error::usage("must start with `https://`, since the request holds a secret").under("url"));
        }
        Ok(Self { client: Box::new(client), secret })
    }

    async fn post(&self, id: &str, body: &serde_json::Value) -> Reply<Outcome> {
        let event =
            Event { id: id.into(), topic: "alert".into(), payload: body.to_string().into(), ..Event::default() };
        without_secret(self.client.publish(Queue::Alerts, &[event]).await, &self.secret)
    }
}

fn without_secret(reply: Reply<Outcome>, secret: &Secret) -> Reply<Outcome> {
    match secret.expose() {
        "" => reply,
        secret => Reply::new(reply.verdict, reply.note.replace(secret, "[secret]")),
    }
}

/// One line that says what kind of news it is, and about what.
fn headline(alert: &Alert) -> String {
    let kind = match alert.action {
        AlertAction::Open if alert.replaces.is_some() => "Again: ",
        AlertAction::Remind => "Reminder: ",
        AlertAction::Acknowledge => "Acknowledged: ",
        AlertAction::Resolve => "Resolved: ",
        AlertAction::Open | AlertAction::Log | AlertAction::Test => "",
    };
    let title = alert.title.as_deref().or(alert.summary.lines().next()).unwrap_or_default();
    format!("{kind}{title}").replace(char::is_control, " ")
}

/// What follows the summary, each with its label.
fn facts(alert: &Alert) -> Vec<(&'static str, String)> {
    let is_page = matches!(alert.action, AlertAction::Open | AlertAction::Remind);
    // A task's error starts with its name, which the summary has elsewhere.
    let is_news = |error: &String| !alert.summary.contains(error.split_once("`: ").map_or(&**error, |(_, rest)| rest));
    let facts = [
        ("Extent", alert.extent.as_ref().map(|extent| format!("{extent}, as of {:.0}", alert.at))),
        ("Since", alert.since.map(|since| format!("{since:.0}"))),
        ("Last error", alert.last_error.clone().filter(is_news)),
        ("Runs", Some(alert.runs.join(", ")).filter(|runs| !runs.is_empty())),
        ("To fix", alert.fix.clone()),
        (
            "To acknowledge",
            alert.incident.filter(|_| is_page).map(|id| format!("recoup incidents ack {id} --why REASON")),
        ),
    ];
    facts.into_iter().filter_map(|(label, fact)| Some((label, fact?))).collect()
}

/// At most `most` bytes of `text`, with `…` where it is cut, and with no control character but line ends and tabs.
///
/// `escape` gives what stands for a character. No cut falls inside that.
fn fitted(text: &str, most: usize, escape: fn(char) -> Option<&'static str>) -> String {
    let (mut fitted, mut cut) = (String::new(), 0);
    for c in text.chars().filter(|c| !c.is_control() || matches!(c, '\n' | '\t')) {
        match escape(c) {
            Some(escaped) => fitted.push_str(escaped),
            None => fitted.push(c),
        }
        if fitted.len() > most {
            fitted.truncate(cut);
            return fitted + "…";
        } else if fitted.len() + '…'.len_utf8() <= most {
            cut = fitted.len();
        }
    }
    fitted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_splits_no_character_and_no_escape() {
        let escape = |c| (c == '&').then_some("&amp;");
        for (text, most, expected) in
            [("a&b", 7, "a&amp;b"), ("a&bc", 7, "a…"), ("한빛상사", 11, "한빛…"), ("a\r\n\u{1b}b\0", 9, "a\nb")]
        {
            assert_eq!(fitted(text, most, escape), expected);
        }
    }
}
