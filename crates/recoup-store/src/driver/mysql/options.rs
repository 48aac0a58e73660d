//! What a `mysql://` URL says.

use jiff::{fmt::temporal::DateTimeParser, tz::TimeZone};
use recoup_core::{Error, Result, unknown_name};
use sqlx::{ConnectOptions, mysql::MySqlConnectOptions};
use sqlx_core::Url;

/// The driver would ignore any other, JDBC's `useSSL` for one.
const KNOWN: [&str; 7] = ["timezone", "ssl-mode", "sslmode", "ssl-ca", "ssl-cert", "ssl-key", "socket"];

pub(in crate::driver) struct Options {
    pub connect: MySqlConnectOptions,
    zone: Option<TimeZone>,
}

pub(in crate::driver) fn is_url(url: &str) -> bool {
    url.starts_with("mysql://") || url.starts_with("mariadb://")
}

impl Options {
    pub(in crate::driver) fn parse(url: &str) -> Result<Self> {
        let url: Url = url.parse().map_err(|_| {
            Error::usage("not a valid MySQL URL; characters such as / and # in a password must be percent-encoded")
        })?;
        if let Some((name, _)) = url.query_pairs().find(|(name, _)| !KNOWN.contains(&&**name)) {
            return Err(Error::usage(unknown_name("option", &name, KNOWN)));
        }
        let connect = MySqlConnectOptions::from_url(&url).map_err(Error::usage)?;
        if connect.get_database().is_none() {
            return Err(Error::usage("name the database, as in mysql://USER:PASSWORD@HOST/DATABASE"));
        }
        // In a URL, a plus sign reads as a space.
        let name = url.query_pairs().find(|(name, _)| name == "timezone").map(|(_, zone)| zone.replace(' ', "+"));
        let zone = name.as_ref().map(|name| DateTimeParser::new().parse_time_zone(name)).transpose();
        let zone =
            zone.map_err(|_| Error::usage("`timezone` takes UTC, an offset such as +09:00, or a zone's name"))?;
        // A server knows no zone by name, not even UTC, until its tables of zones are loaded.
        let connect = connect.timezone(name.filter(|name| name != "UTC").unwrap_or_else(|| "+00:00".to_owned()));
        let connect = connect.pipes_as_concat(false).statement_cache_capacity(64).disable_statement_logging();
        Ok(Self { connect, zone })
    }

    pub(in crate::driver) fn describe(&self) -> String {
        let (host, port) = (self.connect.get_host(), self.connect.get_port());
        format!("MySQL at {host}:{port}/{}", self.connect.get_database().unwrap_or_default())
    }

    /// The zone of `datetime` columns. Services keep UTC or local time in them, and nothing tells which.
    pub(super) fn zone(&self, of_server: &str) -> Result<TimeZone> {
        let plain = ["UTC", "Etc/UTC", "+00:00"].contains(&of_server).then_some(TimeZone::UTC);
        self.zone.clone().or(plain).ok_or_else(|| {
            Error::failed(format!(
                "the server's time zone is {of_server}, so say which zone its `datetime` columns are in: end the URL \
                 with ?timezone=UTC, or with an offset as in ?timezone=+09:00"
            ))
        })
    }
}
