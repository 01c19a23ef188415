//! When a call to a model or a service must have ended.

use std::time::{Duration, Instant};

use http::HeaderName;
use http::request::Parts;

use super::credentials;
use crate::config::Timeouts;
use crate::envelope::Claims;
use crate::error::{Reason, Refusal};
use crate::runtime::clock;

/// The earliest of the three things that can end a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Deadline {
    pub at: Instant,
    source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Envelope,
    Header,
    Total,
}

impl Deadline {
    pub fn of(
        head: &Parts,
        claims: Option<&Claims>,
        timeouts: &Timeouts,
        arrived: Instant,
    ) -> Result<Self, Refusal> {
        let within =
            |from, span: Duration, source| Self { at: from + span.min(timeouts.total), source };
        let mut deadline = within(arrived, timeouts.total, Source::Total);
        if let Some(value) = head.headers.get(TIMEOUT) {
            let millis =
                value.to_str().ok().and_then(|text| text.trim().parse().ok()).ok_or_else(|| {
                    Refusal::invalid(
                        "x-fuseline-timeout-ms must be a whole number of milliseconds.",
                    )
                })?;
            deadline = deadline.min(within(arrived, Duration::from_millis(millis), Source::Header));
        }
        if let Some(left) = claims.map(|claims| claims.own.expires.since(clock::wall()))
            && left < timeouts.total
        {
            deadline = deadline.min(within(clock::now(), left, Source::Envelope));
        }
        Ok(deadline)
    }

    /// An attempt that began later than this could be billed and could not finish.
    pub fn last_start(self) -> Instant {
        const SHORTEST_ATTEMPT: Duration = Duration::from_millis(20);
        self.at.checked_sub(SHORTEST_ATTEMPT).unwrap_or(self.at)
    }

    pub fn refusal(self) -> Refusal {
        let (limit, remedy) = match self.source {
            Source::Envelope => return credentials::deadline_passed(),
            Source::Header => ("x-fuseline-timeout-ms", "send a larger value in that header"),
            Source::Total => ("total", "raise `total` under [timeouts] in the gateway's config"),
        };
        let message = format!(
            "This call ran past its deadline, which `{limit}` set. To allow more time, {remedy}."
        );
        Refusal::new(Reason::Timeout, message).at_limit(limit)
    }
}

pub(super) const TIMEOUT: HeaderName = HeaderName::from_static("x-fuseline-timeout-ms");
