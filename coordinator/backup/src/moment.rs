//! A moment in etcd's history, and how a person names one.

use std::{fmt, str::FromStr};

use chrono::{DateTime, Local, NaiveDateTime, SecondsFormat};
use muster_common::{Invalid, clock, flags::duration, text::tidy};
use serde::{Deserialize, Serialize};

use crate::error::Error;

const FORMS: &str = "give a revision, an age such as 10m, or a time such as 2026-01-31T14:05:00Z or '2026-01-31 14:05'";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub revision: i64,
    /// In Unix milliseconds.
    pub time: u64,
}

/// What `--at` names. Both kinds include the moment itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum At {
    Revision(i64),
    /// In Unix milliseconds.
    Time(u64),
}

/// RFC 3339 in UTC, with milliseconds if there are any. `--at` takes it back exactly.
pub fn format_time(millis: u64) -> String {
    let time = millis.try_into().ok().and_then(DateTime::from_timestamp_millis).unwrap_or_default();
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

impl Moment {
    /// The refusal of a log file whose damage begins after this moment.
    pub(crate) fn is_last_before(self, place: &str, why: &str) -> Error {
        let revision = self.revision;
        Error::Refused(format!(
            "{place} is damaged: {why}. The last good moment is {self}. Use another copy of the backup, or give --at {revision}"
        ))
    }
}

impl At {
    pub fn includes(self, revision: i64, time: u64) -> bool {
        match self {
            Self::Revision(last) => revision <= last,
            Self::Time(last) => time <= last,
        }
    }

    pub(crate) fn was_not_recorded(self, why: &str, nearest: &[Moment]) -> Error {
        let nearest: Vec<String> = nearest.iter().map(ToString::to_string).collect();
        let is = if nearest.len() == 1 { "moment is" } else { "moments are" };
        Error::Refused(format!(
            "{self} was not recorded. {why} The nearest {is} {}. Give --at a revision or a time that was recorded",
            nearest.join(" and ")
        ))
    }

    fn parse(text: &str, now: u64) -> Result<Self, &'static str> {
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            return text.parse().map(Self::Revision).map_err(|_| FORMS);
        }
        if let Ok(age) = duration(text.strip_suffix("ago").unwrap_or(text)) {
            return Ok(Self::Time(now.saturating_sub(age.as_millis() as u64)));
        }
        let text = text.to_ascii_uppercase().replace("UTC", "Z").replace('T', " ");
        let forms = ["%F %H:%M:%S%.f", "%F %H:%M"];
        let with_zone = forms.iter().find_map(|form| DateTime::parse_from_str(&text, &format!("{form} %#z")).ok());
        let millis = match with_zone {
            Some(time) => time.timestamp_millis(),
            None => {
                let time =
                    forms.iter().find_map(|form| NaiveDateTime::parse_from_str(&text, form).ok()).ok_or(FORMS)?;
                let unclear = "the clocks changed at that hour, so add the zone, as in 02:30+01:00";
                time.and_local_timezone(Local).single().ok_or(unclear)?.timestamp_millis()
            }
        };
        millis.try_into().map(Self::Time).map_err(|_| FORMS)
    }
}

impl FromStr for At {
    type Err = Invalid;

    /// A time with no zone is in this machine's.
    fn from_str(typed: &str) -> Result<Self, Invalid> {
        Self::parse(tidy(typed), clock::unix_millis()).map_err(|rule| Invalid::new("moment", typed, rule))
    }
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Revision(revision) => write!(f, "revision {revision}"),
            Self::Time(time) => f.write_str(&format_time(time)),
        }
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "revision {} at {}", self.revision, format_time(self.time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_time_is_one_moment() {
        const TIME: u64 = 1_769_868_300_000;
        for typed in [
            "2026-01-31T14:05:00Z",
            "2026-01-31t14:05:00.000z",
            "2026-01-31 14:05Z",
            "2026-01-31 14:05:00 UTC",
            "2026-01-31T15:05+01:00",
            "2026-01-31 09:05:00 -0500",
            "10m",
            "9m 60s ago",
        ] {
            assert_eq!(At::parse(typed, TIME + 600_000), Ok(At::Time(TIME)), "{typed}");
        }
        assert_eq!(At::parse(&format_time(TIME + 7), 0), Ok(At::Time(TIME + 7)));
        assert_eq!(" '600'\r\n".parse(), Ok(At::Revision(600)));
        for typed in ["", "-5", "14:05", "2026-01-31", "2026-02-31 14:05", "1969-01-01 00:00Z", "99999999999999999999"]
        {
            assert_eq!(At::parse(typed, TIME), Err(FORMS), "{typed}");
        }
    }
}
