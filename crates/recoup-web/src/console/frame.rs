//! What every page has around it: who is looking, at which address, when, and in which theme.

use std::sync::LazyLock;

use axum::{
    extract::{FromRequestParts, Query},
    http::{Method, header, request::Parts},
    response::{IntoResponse, Redirect},
};
use cookie::{Cookie, SameSite};
use jiff::{Timestamp, tz::TimeZone};
use recoup::{Engine, IncidentFilter};

use super::{
    Result,
    look::{self, Owned, Time},
    params::{Params, address},
    parts::{Tab, Tabs},
};
use crate::{App, Operator, Problem, access::is_own_page};

const THEME_COOKIE: &str = "recoup-theme";
const THEMES: [(&str, &str); 3] = [("auto", "Auto"), ("light", "Light"), ("dark", "Dark")];
const SECTIONS: [(&str, &str); 10] = [
    ("/", "Now"),
    ("/incidents", "Incidents"),
    ("/pipelines", "Pipelines"),
    ("/runs", "Runs"),
    ("/items", "Items"),
    ("/events", "Events"),
    ("/skips", "Skips"),
    ("/charts", "Charts"),
    ("/audit", "Audit"),
    ("/nodes", "Nodes"),
];
const MOST_INCIDENTS_COUNTED: usize = 99;

/// This machine's, as on the command line.
pub(super) static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

/// A handler takes it as an argument, and gives it to its page.
pub(super) struct Frame {
    pub operator: Operator,
    pub path: String,
    /// The path and query that show this page again, or the first page if it answers a command.
    pub address: String,
    pub query: Params,
    pub now: Timestamp,
    pub theme: &'static str,
    /// The seconds between refreshes, if the page is live.
    pub refresh: Option<u8>,
    open_incidents: usize,
}

pub(super) struct Section {
    pub path: &'static str,
    pub name: &'static str,
    pub is_current: bool,
    pub count: usize,
}

impl Frame {
    pub(super) fn new(operator: Operator, head: &Parts) -> Self {
        let lines = head.headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let chosen = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == THEME_COOKIE);
        let address = head.uri.path_and_query().filter(|_| head.method == Method::GET);
        Self {
            operator,
            path: head.uri.path().to_owned(),
            address: address.map_or("/", |address| address.as_str()).to_owned(),
            query: Query::try_from_uri(&head.uri).map(|Query(query)| query).unwrap_or_default(),
            now: Timestamp::now(),
            theme: theme_named(chosen.as_ref().map_or("", Cookie::value)),
            refresh: None,
            open_incidents: 0,
        }
    }

    /// With the store's time, and its open incidents as they are now.
    pub(super) async fn counted(self, engine: &Engine) -> Result<Self> {
        let open = IncidentFilter { limit: Some(MOST_INCIDENTS_COUNTED), ..IncidentFilter::unresolved() };
        Ok(Self { now: engine.now(), open_incidents: engine.incidents(&open).await?.len(), ..self })
    }

    /// Makes the page refresh itself.
    pub(super) fn live(self, seconds: u8) -> Self {
        Self { refresh: Some(seconds), ..self }
    }

    /// As [`Frame::live`], unless the person is deep in a list, which must hold still.
    pub(super) fn live_list(self) -> Self {
        if self.query.has("from") || self.query.has("thorough") { self } else { self.live(5) }
    }

    /// Fails for a reader, who has no use for a page that only asks for a command.
    pub(super) fn for_operators(&self) -> Result<()> {
        self.operator.check_may_operate()
    }

    pub(super) fn sections(&self) -> Vec<Section> {
        let section = |(path, name): (&'static str, &'static str)| Section {
            path,
            name,
            is_current: self.path.split('/').nth(1) == Some(&path[1..]),
            count: if path == "/incidents" { self.open_incidents } else { 0 },
        };
        SECTIONS.map(section).into()
    }

    pub(super) fn themes(&self) -> Tabs {
        let tab = |(theme, label): (&str, &str)| Tab {
            label: label.to_owned(),
            address: address("/theme", &[("to", theme), ("back", &self.address)]),
            is_current: theme == self.theme,
            count: None,
        };
        Tabs { label: "Theme", tabs: THEMES.map(tab).into() }
    }

    /// This page with one field of its filter changed.
    pub(super) fn with(&self, name: &str, value: &str) -> String {
        self.query.filter().with(name, value).on(&self.path)
    }

    pub(super) fn tab(&self, name: &str, value: &str, label: &str) -> Tab {
        let (address, is_current) = (self.with(name, value), self.query.text(name) == value);
        Tab { label: label.to_owned(), address, is_current, count: None }
    }

    /// A choice among values of one field, each with its label.
    pub(super) fn tabs(&self, name: &'static str, choices: &[(&str, &str)]) -> Tabs {
        Tabs { label: name, tabs: choices.iter().map(|(value, label)| self.tab(name, value, label)).collect() }
    }

    /// To the second, with its zone.
    pub(super) fn time(&self, time: impl Owned<Timestamp>) -> Time {
        let (time, year) = (time.owned(), |time| ZONE.to_datetime(time).year());
        let pattern = if year(time) == year(self.now) { "%b %-d, %H:%M:%S %Z" } else { "%b %-d %Y, %H:%M:%S %Z" };
        Time {
            time,
            text: time.to_zoned_datetime(ZONE.clone()).strftime(pattern).to_string(),
            hint: self.distance(time),
        }
    }

    /// `5m ago` or `in 2h 10m`.
    pub(super) fn ago(&self, time: impl Owned<Timestamp>) -> Time {
        let Time { time, text, hint } = self.time(time);
        Time { time, text: hint, hint: text }
    }

    fn distance(&self, time: Timestamp) -> String {
        match time.duration_since(self.now).as_secs() {
            0 => "just now".to_owned(),
            1.. => format!("in {}", look::span(self.now, time)),
            _ => format!("{} ago", look::span(time, self.now)),
        }
    }
}

impl FromRequestParts<App> for Frame {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, app: &App) -> Result<Self> {
        Self::new(Operator::from_request_parts(head, app).await?, head).counted(&app.engine()).await
    }
}

/// A `GET`, so that readers have it too. The choice is kept in the browser alone.
pub(super) async fn choose_theme(Query(query): Query<Params>) -> impl IntoResponse {
    let cookie = Cookie::build((THEME_COOKIE, theme_named(query.text("to")))).path("/").same_site(SameSite::Lax);
    let back = Some(query.text("back")).filter(|back| is_own_page(back)).unwrap_or("/");
    ([(header::SET_COOKIE, cookie.http_only(true).permanent().to_string())], Redirect::to(back))
}

fn theme_named(name: &str) -> &'static str {
    THEMES.iter().find(|(known, _)| *known == name).unwrap_or(&THEMES[0]).0
}
