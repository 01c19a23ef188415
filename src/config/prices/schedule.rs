//! The keys that say when a change of rates applies: `from`, `days` and `hours`, all in UTC.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use crate::budget::Schedule;
use crate::time::Timestamp;

/// The start of a day that is written `"2026-12-31"`, with or without the quotes.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "String")]
pub(super) struct Date(pub Timestamp);

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// Minutes of a day, written `"09:00-17:30"`. An end that is not after the start is in the next day.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(super) struct Hours(Range<u64>);

/// With no `days` it applies on every day, and with no `hours` all day.
pub(super) fn schedule(from: Option<Date>, days: &[Day], hours: &[Hours]) -> Schedule {
    let whole_day = [Hours(0..DAY)];
    let hours = if hours.is_empty() { &whole_day } else { hours };
    let chosen = |day: &u64| days.is_empty() || days.iter().any(|it| *it as u64 == *day);
    let mut minutes = Vec::new();
    for day in (0..7).filter(chosen) {
        for Hours(hours) in hours {
            let (start, end) = (day * DAY + hours.start, day * DAY + hours.end);
            minutes.push(start..end);
            // Sunday night runs into the start of the week.
            if end > 7 * DAY {
                minutes.push(0..end - 7 * DAY);
            }
        }
    }
    Schedule { from: from.map(|date| date.0).unwrap_or_default(), minutes }
}

impl<'de> Deserialize<'de> for Date {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            toml::Value::Datetime(date) => date.to_string(),
            _ => String::new(),
        };
        humantime::parse_rfc3339(&format!("{text}T00:00:00Z"))
            .map(|time| Self(time.into()))
            .map_err(|_| de::Error::custom("expected a date, such as \"2026-12-31\""))
    }
}

impl TryFrom<String> for Hours {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let minute = |time: &str| {
            let (hour, minute) = time.trim().split_once(':')?;
            let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok()?);
            Some(u64::from(hour) * 60 + u64::from(minute)).filter(|it| minute < 60 && *it <= DAY)
        };
        let (start, end) = (text.split_once('-'))
            .and_then(|(start, end)| minute(start).zip(minute(end)))
            .ok_or("`hours` takes times of day in UTC, such as \"09:00-17:30\"")?;
        Ok(Self(start..if end > start { end } else { end + DAY }))
    }
}

const DAY: u64 = Schedule::MINUTES_A_DAY;
