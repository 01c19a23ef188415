//! A matter that needs a person, and its transitions. No I/O and no clock.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::budget::{AccountId, Raise};
use crate::clock::Timestamp;

/// Stored as JSON: a field may be added, with a default, and none may change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub id: String,
    #[serde(flatten)]
    pub matter: Matter,
    pub state: State,
    pub opened_at: Timestamp,
    pub due_at: Timestamp,
    /// When it is next announced, if it is still open.
    pub remind_at: Timestamp,
    pub decided_at: Option<Timestamp>,
    pub grant: Option<Raise>,
    /// Once it is decided, the same matter opens no new ticket if it arose before this.
    pub quiet_until: Timestamp,
}

/// What went wrong. It holds names only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Matter {
    /// The workflow that an approval's grant goes to. `None` for a call that had no envelope.
    pub account: Option<AccountId>,
    pub reason: String,
    pub priority: Priority,
    /// The claim or setting that tripped.
    pub limit: Option<String>,
    /// Set if the matter is an upstream's, and so is the same for every workflow.
    pub upstream: Option<String>,
    pub impact: Option<String>,
    /// Whether calls wait for the decision.
    pub holds: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    Low,
    Medium,
    High,
    Critical,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Open,
    Approved,
    Denied,
}

/// How long a ticket may stay open, indexed by [`Priority`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Due(pub [Duration; 4]);

impl Ticket {
    pub fn open(id: String, matter: Matter, due: Due, now: Timestamp) -> Self {
        let due_at = now.plus(due.0[matter.priority as usize]);
        Self {
            id,
            matter,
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
    pub fn raised_by(&self, matter: &Matter, due: Due, now: Timestamp) -> Option<Self> {
        let mut ticket = self.clone();
        ticket.matter.holds |= matter.holds;
        if matter.priority > self.matter.priority {
            ticket.matter = Matter { holds: ticket.matter.holds, ..matter.clone() };
            ticket.due_at = self.due_at.min(now.plus(due.0[matter.priority as usize]));
            ticket.remind_at = ticket.due_at;
        }
        (ticket != *self).then_some(ticket)
    }

    /// The ticket once it has been announced again, if that is due.
    pub fn reminded(&self, due: Due, now: Timestamp) -> Option<Self> {
        let remind_at = now.plus(due.0[self.matter.priority as usize]);
        (self.state == State::Open && now >= self.remind_at)
            .then(|| Self { remind_at, ..self.clone() })
    }

    /// `grant` is `None` for a denial.
    pub fn decided(&self, grant: Option<Raise>, now: Timestamp) -> Self {
        let quiet = match (grant, &self.matter.upstream) {
            // Until the grant has been made, which cuts this short.
            (Some(_), _) => Duration::from_secs(5),
            (None, Some(_)) => Duration::from_hours(1),
            (None, None) => Duration::MAX,
        };
        let state = if grant.is_some() { State::Approved } else { State::Denied };
        Self { state, grant, decided_at: Some(now), quiet_until: now.plus(quiet), ..self.clone() }
    }

    /// Who gets what by its approval. A grant mends nothing about an upstream.
    pub fn granted(&self) -> Option<(&AccountId, Raise)> {
        self.matter.account.as_ref().zip(self.grant).filter(|_| self.matter.upstream.is_none())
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
        let Matter { account, reason, priority, limit, upstream, impact, holds } = &self.matter;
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
            "waiting": is_open && *holds,
            "overdue": is_open && now >= self.due_at,
            "opened_at": self.opened_at.to_string(),
            "due_at": self.due_at.to_string(),
            "decided_at": self.decided_at.map(|at| at.to_string()),
            "grant": self.grant,
        })
    }
}

impl Default for Due {
    fn default() -> Self {
        Self([24 * 60, 4 * 60, 30, 5].map(Duration::from_mins))
    }
}
