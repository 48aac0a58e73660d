//! A URL's template, in which a value can only ever be one piece of the path or the query.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::{Host, Url};

use super::vars;
use crate::{Error, Result, Scope, Template};

pub(super) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Marks where an empty value stood, until the path has been checked. Escaping never lets a value hold it.
const EMPTY: char = '\0';

pub(super) struct Address {
    pub template: Template,
    /// What comes before the first tag.
    pub start: Url,
}

impl Address {
    /// No error quotes the URL, which may be a secret.
    pub(super) fn parse(source: &str, names: &[&str]) -> Result<Self> {
        let template = vars::parse(source, names)?;
        let first_tag = ["{{", "{%", "{#"].iter().filter_map(|tag| source.find(tag)).min();
        let start = &source[..first_tag.unwrap_or(source.len())];
        let rest = start.split_once("://").filter(|(scheme, _)| matches!(&*scheme.to_lowercase(), "http" | "https"));
        let Some((_, rest)) = rest else { return Err(Error::usage("must start with `https://` or `http://`")) };
        if first_tag.is_some() && rest.find(['/', '?']).is_none_or(|host_length| host_length == 0) {
            return Err(Error::usage("a template may stand in the path or the query, and not in the host or port"));
        }
        Ok(Self { template, start: to_url(start)? })
    }

    pub(super) fn render(&self, scope: Scope<'_>) -> Result<Url> {
        if self.template.constant().is_some() {
            return Ok(self.start.clone());
        }
        let text = self.template.render_escaped(scope, |value| match value {
            "" => Ok(EMPTY.to_string()),
            _ => Ok(utf8_percent_encode(value, RESERVED).to_string()),
        })?;
        // Servers resolve these however they are encoded, so the request would be about something else.
        let vanishes = |segment: &str| {
            let sent = segment.replace(EMPTY, "");
            !segment.is_empty() && matches!(&*percent_decode_str(&sent).decode_utf8_lossy(), "" | "." | "..")
        };
        if text.split('?').take(1).flat_map(|path| path.split('/')).any(vanishes) {
            return Err(Error::invalid("a value that is empty, `.` or `..` cannot be a whole segment of the path"));
        }
        let url = to_url(&text.replace(EMPTY, ""))?;
        if (url.host(), url.port()) != (self.start.host(), self.start.port()) {
            return Err(Error::invalid("a value may not change the host"));
        }
        Ok(url)
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

fn to_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).map_err(|error| Error::usage(format!("not a valid URL: {error}")))?;
    match url.fragment() {
        Some(_) => Err(Error::usage("what follows `#` would not be sent; write it as `%23`")),
        None => Ok(url),
    }
}
