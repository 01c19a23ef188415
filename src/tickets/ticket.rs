//! A matter that needs a person, and its transitions. No I/O and no clock.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::budget::{AccountId, Grant};
use crate::config::{Due, Priority};
use crate::time::Timestamp;

/// Stored as JSON: a field may be added, with a default, and none may change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub id: String,
    #[serde(flatten)]
    pub incident: Incident,
    pub state: State,
    pub opened_at: Timestamp,
    pub due_at: Timestamp,
    /// When it is next announced, if it is still open.
    pub remind_at: Timestamp,
    pub decided_at: Option<Timestamp>,
    pub grant: Option<Grant>,
    /// Once it is decided, the same matter opens no new ticket if it arose before this.
    pub quiet_until: Timestamp,
}

/// What went wrong. It holds names only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// The workflow that an approval's grant goes to. `None` for a call that had no envelope.
    pub account: Option<AccountId>,
    pub reason: String,
    pub priority: Priority,
    /// The claim or setting that tripped.
    pub limit: Option<String>,
    /// Set if the matter is an upstream's, and so is the same for every workflow.
    pub upstream: Option<String>,
    pub impact: Option<String>,
    /// The latest deadline among the calls that have waited for the decision.
    #[serde(default)]
    pub holds_until: Option<Timestamp>,
}

/// What a person decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Approve(Grant),
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Open,
    Approved,
    Denied,
}

impl Ticket {
    pub fn open(id: String, incident: Incident, due: Due, now: Timestamp) -> Self {
        let due_at = now.plus(due.0[incident.priority as usize]);
        Self {
            id,
            incident,
            state: State::Open,
            opened_at: now,
            due_at,
            remind_at: due_at,
            decided_at: None,
            grant: None,
            quiet_until: now,
        }
    }

    /// The ticket with what a second report of its matter adds, if that is anything.
    pub fn raised_by(&self, incident: &Incident, due: Due, now: Timestamp) -> Option<Self> {
        let mut ticket = self.clone();
        ticket.incident.holds_until = self.incident.holds_until.max(incident.holds_until);
        if incident.priority > self.incident.priority {
            ticket.incident =
                Incident { holds_until: ticket.incident.holds_until, ..incident.clone() };
            ticket.due_at = self.due_at.min(now.plus(due.0[incident.priority as usize]));
            ticket.remind_at = ticket.due_at;
        }
        (ticket != *self).then_some(ticket)
    }

    /// Whether a call may still be waiting for its decision.
    pub fn holds(&self, now: Timestamp) -> bool {
        self.state == State::Open && self.incident.holds_until > Some(now)
    }

    /// The ticket without its hold, if that has run out.
    pub fn lapsed(&self, now: Timestamp) -> Option<Self> {
        (self.state == State::Open && self.incident.holds_until.is_some() && !self.holds(now)).then(
            || Self {
                incident: Incident { holds_until: None, ..self.incident.clone() },
                ..self.clone()
            },
        )
    }

    /// The ticket once it has been announced again, if that is due.
    pub fn reminded(&self, due: Due, now: Timestamp) -> Option<Self> {
        let remind_at = now.plus(due.0[self.incident.priority as usize]);
        (self.state == State::Open && now >= self.remind_at)
            .then(|| Self { remind_at, ..self.clone() })
    }

    pub fn decided(&self, resolution: Resolution, now: Timestamp) -> Self {
        let (state, grant, quiet) = match (resolution, &self.incident.upstream) {
            // Quiet until the grant has been made, which cuts this short.
            (Resolution::Approve(grant), _) => {
                (State::Approved, Some(grant), Duration::from_secs(5))
            }
            (Resolution::Deny, Some(_)) => (State::Denied, None, Duration::from_hours(1)),
            (Resolution::Deny, None) => (State::Denied, None, Duration::MAX),
        };
        Self { state, grant, decided_at: Some(now), quiet_until: now.plus(quiet), ..self.clone() }
    }

    /// Who gets what by its approval. A grant mends nothing about an upstream.
    pub fn granted(&self) -> Option<(&AccountId, Grant)> {
        self.incident.account.as_ref().zip(self.grant).filter(|_| self.incident.upstream.is_none())
    }

    /// A full store drops the evictable ticket that expires first. One that holds a call is made to
    /// expire after the rest, so it goes last of them, and yet never keeps a pressing one out.
    pub fn expires(&self, now: Timestamp) -> Timestamp {
        let kept = if self.holds(now) { 2 * KEPT } else { KEPT };
        self.decided_at.unwrap_or(self.due_at).plus(kept)
    }

    pub fn is_evictable(&self) -> bool {
        self.state != State::Open || self.incident.priority < Priority::High
    }

    /// Open ones first, and the most pressing of them first. Decided ones follow, newest first.
    pub fn rank(&self) -> String {
        match self.decided_at {
            None => format!("0.{:016}.{}", self.due_at.millis(), self.id),
            Some(at) => {
                format!("1.{:016}.{}", Timestamp::MAX_SECONDS * 1000 - at.millis(), self.id)
            }
        }
    }

    /// As the admin API and webhooks show it.
    pub fn describe(&self, now: Timestamp) -> Value {
        let Incident { account, reason, priority, limit, upstream, impact, .. } = &self.incident;
        let is_open = self.state == State::Open;
        json!({
            "id": self.id,
            "tenant": account.as_ref().map(AccountId::tenant),
            "workflow": account.as_ref().map(AccountId::workflow),
            "reason": reason,
            "limit": limit,
            "upstream": upstream,
            "priority": priority,
            "impact": impact,
            "state": self.state,
            "waiting": self.holds(now),
            "overdue": is_open && now >= self.due_at,
            "opened_at": self.opened_at.to_string(),
            "due_at": self.due_at.to_string(),
            "decided_at": self.decided_at.map(|at| at.to_string()),
            "grant": self.grant,
        })
    }
}

/// How long a ticket outlasts its decision, or its due time.
const KEPT: Duration = Duration::from_hours(7 * 24);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_ticket_gives_way_to_pressing_ones_and_outlasts_the_rest_until_its_hold_lapses() {
        let (now, deadline) = (Timestamp::from_millis(0), Timestamp::from_millis(1000));
        let open = |priority, holds_until| {
            let incident = Incident {
                holds_until,
                ..Incident::new(crate::error::Reason::UsdSpent.into(), priority, None)
            };
            Ticket::open("id".into(), incident, Due::default(), now)
        };
        let held = open(Priority::Medium, Some(deadline));

        assert!(held.is_evictable() && !open(Priority::High, None).is_evictable());
        assert!(held.expires(now) > open(Priority::Low, None).expires(now));
        assert_eq!(held.lapsed(now), None);
        assert_eq!(held.lapsed(deadline), Some(open(Priority::Medium, None)));
    }
}
