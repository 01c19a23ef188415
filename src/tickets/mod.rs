//! Brings in a person: opens tickets, announces them, and carries out what is decided.
//!
//! The latest ticket of a workflow and a reason is kept in a place that follows from those two. One
//! swap there is what lets only one be open, and lets it be decided only once, on any number of nodes.

mod decision;
mod message;
mod ticket;
mod webhook;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use prometheus::IntGauge;
use tokio::task::spawn_blocking;

use self::message::Event;
pub use self::ticket::{Incident, Resolution, State, Ticket};
pub use self::webhook::Webhook;
use crate::budget::AccountId;
use crate::config::{Due, Priority};
use crate::envelope::Claims;
use crate::runtime::clock;
use crate::store::{Entry, Expect, Key, Namespace, Store, StoreError};
use crate::telemetry::DecisionReason;
use crate::time::Timestamp;

/// The tickets in a store, under one config's due times and webhooks.
pub struct TicketService {
    pub store: Arc<Store>,
    pub due: Due,
    pub webhooks: Vec<Webhook>,
    /// The gauges of open tickets, indexed by [`Priority`].
    pub open: [IntGauge; 4],
}

/// A ticket, and the bytes that it was read from.
struct Stored {
    ticket: Ticket,
    bytes: Bytes,
}

impl Incident {
    /// An `impact` makes any matter of its workflow critical.
    pub fn new(reason: DecisionReason, priority: Priority, claims: Option<&Claims>) -> Self {
        let impact = claims.and_then(|claims| claims.impact);
        Self {
            account: claims.map(|claims| claims.own.id.clone()),
            reason: reason.as_str().to_owned(),
            priority: if impact.is_some() { Priority::Critical } else { priority },
            limit: None,
            upstream: None,
            impact: impact.map(Into::into),
            holds_until: None,
        }
    }

    /// Says that a call waits for the decision until `deadline`. That is rounded up to a second, so
    /// that a burst of calls changes the ticket once.
    pub fn hold_until(&mut self, deadline: Instant) {
        let millis = clock::wall().plus(deadline.duration_since(clock::now())).millis();
        self.holds_until = Some(Timestamp::from_millis(millis.next_multiple_of(1000)));
    }

    fn key(&self) -> Key {
        let account = self.account.as_ref().map_or("", AccountId::as_str);
        key_of(self.upstream.as_deref().unwrap_or(account), &self.reason)
    }
}

impl TicketService {
    /// Reports an incident without making anything wait.
    pub fn report_later(self: Arc<Self>, incident: Incident) {
        let now = clock::wall();
        tokio::spawn(async move { self.report(incident, now).await });
    }

    /// Returns the ticket that answers for a matter that arose at `arose`: an open one, or one whose
    /// decision covers it.
    pub async fn report(&self, incident: Incident, arose: Timestamp) -> Result<Ticket, StoreError> {
        self.file(&incident, arose).await.inspect_err(|error| {
            let Incident { account, reason, priority, upstream, .. } = &incident;
            let workflow = account.as_ref().map(AccountId::as_str);
            tracing::error!(%error, reason, ?priority, workflow, upstream, "a ticket could not be opened");
        })
    }

    async fn file(&self, incident: &Incident, arose: Timestamp) -> Result<Ticket, StoreError> {
        let (key, due) = (incident.key(), self.due);
        loop {
            let (current, now) = (self.read(&key).await?, clock::wall());
            let (ticket, event) = match current.as_ref().map(|stored| &stored.ticket) {
                Some(ticket) if ticket.state == State::Open => {
                    match ticket.raised_by(incident, due, now) {
                        Some(raised) => {
                            // A hold that only lasts longer is no news.
                            let is_news = raised.incident.priority > ticket.incident.priority
                                || (raised.holds(now) && !ticket.holds(now));
                            (raised, is_news.then_some(Event::Raised))
                        }
                        None => return Ok(ticket.clone()),
                    }
                }
                Some(ticket) if arose <= ticket.quiet_until => return Ok(ticket.clone()),
                earlier => {
                    if let Some(earlier) = earlier {
                        self.write(&archive_key(&earlier.id), Expect::Anything, earlier).await?;
                    }
                    let id =
                        format!("{}-{:06x}", &key.as_str()[..ID_PREFIX], fastrand::u32(..1 << 24));
                    (Ticket::open(id, incident.clone(), due, now), Some(Event::Opened))
                }
            };
            if self.write(&key, Expect::Exactly(current.map(|it| it.bytes)), &ticket).await? {
                if let Some(event) = event {
                    self.announce(event, &ticket);
                }
                return Ok(ticket);
            }
        }
    }

    pub async fn open_ticket(
        &self,
        account: &AccountId,
        reason: &str,
    ) -> Result<Option<Ticket>, StoreError> {
        let stored = self.read(&key_of(account.as_str(), reason)).await?;
        Ok(stored.map(|it| it.ticket).filter(|ticket| ticket.state == State::Open))
    }

    /// In the order of [`Ticket::rank`].
    pub async fn list(&self) -> Result<Vec<Ticket>, StoreError> {
        self.with_all(|all| {
            let mut tickets: Vec<_> = all.into_iter().map(|stored| stored.ticket).collect();
            tickets.sort_by_cached_key(Ticket::rank);
            // One is in two places for a moment, on its way to the archive.
            tickets.dedup_by(|a, b| a.id == b.id);
            tickets
        })
        .await
    }

    /// Announces those that are overdue, and ends holds that have run out. Returns how many tickets it looked at.
    pub async fn remind(&self) -> Result<usize, StoreError> {
        let (due, mut counts) = (self.due, [0; 4]);
        let all = self.with_all(|all| all).await?;
        let seen = all.len();
        for Stored { ticket, bytes } in all {
            counts[ticket.incident.priority as usize] += i64::from(ticket.state == State::Open);
            let lapsed = ticket.lapsed(clock::wall());
            let reminded = lapsed.as_ref().unwrap_or(&ticket).reminded(due, clock::wall());
            let Some(changed) = reminded.as_ref().or(lapsed.as_ref()) else { continue };
            if self.write(&ticket.incident.key(), Expect::Exactly(Some(bytes)), changed).await?
                && reminded.is_some()
            {
                self.announce(Event::Overdue, changed);
            }
        }
        self.open.iter().zip(counts).for_each(|(gauge, count)| gauge.set(count));
        Ok(seen)
    }

    fn announce(&self, event: Event, ticket: &Ticket) {
        let Incident { account, reason, priority, upstream, .. } = &ticket.incident;
        let workflow = account.as_ref().map(AccountId::as_str);
        tracing::warn!(ticket = ticket.id, ?event, reason, ?priority, workflow, upstream, "ticket");
        self.webhooks.iter().for_each(|webhook| webhook.announce(event, ticket));
    }

    async fn read(&self, key: &Key) -> Result<Option<Stored>, StoreError> {
        Ok(self.store.get(key).await?.and_then(decode))
    }

    /// There can be thousands of tickets, so they are decoded and worked on off the calls' threads.
    async fn with_all<T: Send + 'static>(
        &self,
        work: impl FnOnce(Vec<Stored>) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let all = self.store.tickets().await?;
        // The reminder asks every second, which would keep a thread alive on an idle gateway.
        if all.is_empty() {
            return Ok(work(Vec::new()));
        }
        let worked = spawn_blocking(|| work(all.into_iter().filter_map(decode).collect()));
        worked.await.map_err(|_| StoreError::Unavailable)
    }

    async fn write(&self, key: &Key, expect: Expect, ticket: &Ticket) -> Result<bool, StoreError> {
        let entry = Entry {
            value: encode(ticket),
            expires: ticket.expires(clock::wall()),
            is_evictable: ticket.is_evictable(),
        };
        self.store.swap(key, expect, Some(entry)).await
    }
}

/// Only the start of the hash is used, so that a ticket's id can hold it and stay short.
fn key_of(subject: &str, reason: &str) -> Key {
    let full = Key::of(Namespace::Tickets, &[subject.as_bytes(), reason.as_bytes()]);
    padded(&full.as_str()[..ID_PREFIX]).unwrap_or(full)
}

fn padded(prefix: &str) -> Option<Key> {
    Key::at(Namespace::Tickets, &format!("{prefix:0<32}"))
}

fn archive_key(id: &str) -> Key {
    Key::of(Namespace::Tickets, &[id.as_bytes()])
}

fn encode(ticket: &Ticket) -> Bytes {
    serde_json::to_vec(ticket).expect("a ticket has only strings and numbers").into()
}

fn decode(bytes: Bytes) -> Option<Stored> {
    Some(Stored { ticket: serde_json::from_slice(&bytes).ok()?, bytes })
}

const ID_PREFIX: usize = 16;
