//! Slack, through an incoming webhook.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value as Json, json};

use super::{ForAlerts, Poster, Teller, facts, fitted, headline};
use crate::{
    Alert, AlertAction, Error, Result, Secret,
    define::Under,
    handler::{Handler, Outcome, Reply},
};

// Slack counts characters, and there are never more of those than bytes.
const LONGEST_HEADER: usize = 150;
const LONGEST_SECTION: usize = 3000;
const MOST_MENTIONS: usize = 20;

/// A Slack channel, for alerts.
#[derive(Debug, Clone, Default)]
pub struct Slack {
    /// The incoming webhook's URL.
    pub url: Secret,
    /// Whom a page notifies: `here`, `channel`, a member's id (`U…`, `W…`) or a user group's (`S…`).
    pub mention: Vec<String>,
}

struct Channel {
    poster: Poster,
    /// In Slack's markup.
    mentions: String,
}

impl Slack {
    /// A channel whose pages mention nobody.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self { url: url.into(), mention: Vec::new() }
    }

    pub(crate) fn open(&self, timeout: Duration) -> Result<impl Handler + use<>> {
        if self.mention.len() > MOST_MENTIONS {
            return Err(Error::usage(format!("takes up to {MOST_MENTIONS}; use a user group")).under("mention"));
        }
        let mentions = self.mention.iter().map(|who| mention(who)).collect::<Result<Vec<_>>>().under("mention")?;
        // The token is the last part of the path. A short one is a proxy's word, and would turn up in replies by chance.
        let token = self.url.expose().rsplit('/').next().filter(|token| token.len() >= 8).unwrap_or_default();
        let poster = Poster::open(&self.url, token.into(), timeout)?;
        Ok(ForAlerts(Channel { poster, mentions: mentions.join(" ") }))
    }
}

#[async_trait]
impl Teller for Channel {
    async fn tell(&self, id: &str, alert: &Alert) -> Reply<Outcome> {
        self.poster.post(id, &message(alert, &self.mentions)).await
    }
}

/// Only the mentions and the link are markup. All that a user or a provider wrote is escaped plain text.
fn message(alert: &Alert, mentions: &str) -> Json {
    let plain = |text: &str, most| json!({ "type": "plain_text", "text": escaped(text, most), "emoji": false });
    let section = |text: &str| json!({ "type": "section", "text": plain(text, LONGEST_SECTION) });
    let is_page = matches!(alert.action, AlertAction::Open | AlertAction::Remind | AlertAction::Test);
    let (headline, mentions) = (headline(alert), if is_page { mentions } else { "" });
    let mut blocks = Vec::new();
    if alert.title.is_some() {
        blocks.push(json!({ "type": "header", "text": plain(&headline, LONGEST_HEADER) }));
    }
    // Slack refuses an empty text.
    let is_blank = escaped(&alert.summary, LONGEST_SECTION).trim().is_empty();
    blocks.push(section(if is_blank { "(no text)" } else { &alert.summary }));
    blocks.extend(facts(alert).iter().map(|(label, fact)| section(&format!("{label}: {fact}"))));
    let link = alert.link.as_ref().map(|link| format!("<{}|Open in Recoup>", escaped(link, LONGEST_SECTION / 2)));
    let markup = format!("{mentions} {}", link.unwrap_or_default());
    if !markup.trim().is_empty() {
        blocks
            .push(json!({ "type": "section", "text": { "type": "mrkdwn", "text": markup.trim(), "verbatim": true } }));
    }
    // This is what a notification shows.
    let preview = alert.extent.iter().fold(headline, |headline, extent| format!("{headline}: {extent}"));
    let text = format!("{mentions} {}", escaped(&preview, LONGEST_SECTION / 2));
    json!({ "text": text.trim(), "blocks": blocks, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false })
}

fn escaped(text: &str, most: usize) -> String {
    fitted(text, most, |c| match c {
        '&' => Some("&amp;"),
        '<' => Some("&lt;"),
        '>' => Some("&gt;"),
        _ => None,
    })
}

/// It takes Slack's own markup too, such as `<!subteam^S0123>`.
fn mention(who: &str) -> Result<String> {
    let bare = who.trim_start_matches(['<', '!', '@']).trim_start_matches("subteam^").trim_end_matches('>');
    let is_id = (3..=32).contains(&bare.len()) && bare.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit());
    match bare {
        "here" | "channel" | "everyone" => Ok(format!("<!{bare}>")),
        _ if is_id && bare.starts_with(['U', 'W']) => Ok(format!("<@{bare}>")),
        _ if is_id && bare.starts_with('S') => Ok(format!("<!subteam^{bare}>")),
        _ => Err(Error::usage(format!(
            "Slack notifies nobody by the name `{who}`; give `here`, `channel`, a member's id such as U012AB3CD, or a \
             user group's such as SAZ94GDB8"
        ))),
    }
}
