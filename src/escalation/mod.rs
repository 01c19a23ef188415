//! Brings in a person: opens tickets, announces them, and carries out what is decided.
//!
//! The latest ticket of a workflow and a reason is kept in a place that follows from those two. One
//! swap there is what lets only one be open, and lets it be decided only once, on any number of nodes.

mod decision;
mod message;
mod ticket;
mod webhook;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::task::spawn_blocking;

pub use self::decision::decide;
use self::message::Event;
pub use self::message::Format;
pub use self::ticket::{Due, Matter, Priority, Ruling, State, Ticket};
pub use self::webhook::Webhook;
use crate::budget::AccountId;
use crate::clock::{self, Timestamp};
use crate::envelope::Claims;
use crate::gateway::Gateway;
use crate::store::{Entry, Expect, Place, Section, StoreError};

pub struct Desk<'a>(pub &'a Gateway);

/// A ticket, and the bytes that it was read from.
struct Stored {
    ticket: Ticket,
    bytes: Bytes,
}

impl Matter {
    /// An `impact` makes any matter of its workflow critical.
    pub fn new(reason: &str, priority: Priority, claims: Option<&Claims>) -> Self {
        let impact = claims.and_then(|claims| claims.impact);
        Self {
            account: claims.map(|claims| claims.own.id.clone()),
            reason: reason.to_owned(),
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

    /// Reports it without making anything wait.
    pub fn report_later(self, gateway: &Arc<Gateway>) {
        let (gateway, now) = (Arc::clone(gateway), clock::wall());
        tokio::spawn(async move { Desk(&gateway).report(self, now).await });
    }

    fn place(&self) -> Place {
        let account = self.account.as_ref().map_or("", AccountId::as_str);
        place_of(self.upstream.as_deref().unwrap_or(account), &self.reason)
    }
}

impl Desk<'_> {
    /// Returns the ticket that answers for a matter that arose at `arose`: an open one, or one whose
    /// decision covers it.
    pub async fn report(&self, matter: Matter, arose: Timestamp) -> Result<Ticket, StoreError> {
        self.file(&matter, arose).await.inspect_err(|error| {
            let Matter { account, reason, priority, upstream, .. } = &matter;
            let workflow = account.as_ref().map(AccountId::as_str);
            tracing::error!(%error, reason, ?priority, workflow, upstream, "a ticket could not be opened");
        })
    }

    async fn file(&self, matter: &Matter, arose: Timestamp) -> Result<Ticket, StoreError> {
        let (place, due) = (matter.place(), self.0.snapshot().config.due);
        loop {
            let (current, now) = (self.read(&place).await?, clock::wall());
            let (ticket, event) = match current.as_ref().map(|stored| &stored.ticket) {
                Some(ticket) if ticket.state == State::Open => {
                    match ticket.raised_by(matter, due, now) {
                        Some(raised) => {
                            // A hold that only lasts longer is no news.
                            let is_news = raised.matter.priority > ticket.matter.priority
                                || (raised.holds(now) && !ticket.holds(now));
                            (raised, is_news.then_some(Event::Raised))
                        }
                        None => return Ok(ticket.clone()),
                    }
                }
                Some(ticket) if arose <= ticket.quiet_until => return Ok(ticket.clone()),
                earlier => {
                    if let Some(earlier) = earlier {
                        self.write(&archive_of(&earlier.id), Expect::Anything, earlier).await?;
                    }
                    let id =
                        format!("{}-{:06x}", &place.key()[..ID_PREFIX], fastrand::u32(..1 << 24));
                    (Ticket::open(id, matter.clone(), due, now), Some(Event::Opened))
                }
            };
            if self.write(&place, Expect::Exactly(current.map(|it| it.bytes)), &ticket).await? {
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
        let stored = self.read(&place_of(account.as_str(), reason)).await?;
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
    async fn remind(&self) -> Result<usize, StoreError> {
        let (due, mut counts) = (self.0.snapshot().config.due, [0; 4]);
        let all = self.with_all(|all| all).await?;
        let seen = all.len();
        for Stored { ticket, bytes } in all {
            counts[ticket.matter.priority as usize] += i64::from(ticket.state == State::Open);
            let lapsed = ticket.lapsed(clock::wall());
            let reminded = lapsed.as_ref().unwrap_or(&ticket).reminded(due, clock::wall());
            let Some(changed) = reminded.as_ref().or(lapsed.as_ref()) else { continue };
            if self.write(&ticket.matter.place(), Expect::Exactly(Some(bytes)), changed).await?
                && reminded.is_some()
            {
                self.announce(Event::Overdue, changed);
            }
        }
        self.0.metrics.open_tickets.iter().zip(counts).for_each(|(gauge, count)| gauge.set(count));
        Ok(seen)
    }

    fn announce(&self, event: Event, ticket: &Ticket) {
        let Matter { account, reason, priority, upstream, .. } = &ticket.matter;
        let workflow = account.as_ref().map(AccountId::as_str);
        tracing::warn!(ticket = ticket.id, ?event, reason, ?priority, workflow, upstream, "ticket");
        self.0.snapshot().webhooks.iter().for_each(|webhook| webhook.announce(event, ticket));
    }

    async fn read(&self, place: &Place) -> Result<Option<Stored>, StoreError> {
        Ok(self.0.store.get(place).await?.and_then(decode))
    }

    /// There can be thousands of tickets, so they are decoded and worked on off the calls' threads.
    async fn with_all<T: Send + 'static>(
        &self,
        work: impl FnOnce(Vec<Stored>) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let all = self.0.store.tickets().await?;
        // The reminder asks every second, which would keep a thread alive on an idle gateway.
        if all.is_empty() {
            return Ok(work(Vec::new()));
        }
        let worked = spawn_blocking(|| work(all.into_iter().filter_map(decode).collect()));
        worked.await.map_err(|_| StoreError::Unavailable)
    }

    async fn write(
        &self,
        place: &Place,
        expect: Expect,
        ticket: &Ticket,
    ) -> Result<bool, StoreError> {
        let entry = Entry {
            value: encode(ticket),
            expires: ticket.expires(clock::wall()),
            is_evictable: ticket.is_evictable(),
        };
        self.0.store.swap(place, expect, Some(entry)).await
    }
}

/// Runs for as long as the gateway does.
pub async fn remind(gateway: Weak<Gateway>) {
    while let Some(gateway) = gateway.upgrade() {
        let seen = Desk(&gateway).remind().await.unwrap_or(0);
        drop(gateway);
        // Each round reads every ticket, so with many of them it comes less often.
        tokio::time::sleep(Duration::from_millis(1000 + 3 * seen as u64)).await;
    }
}

/// Only the start of the hash is used, so that a ticket's id can hold it and stay short.
fn place_of(subject: &str, reason: &str) -> Place {
    let full = Place::of(Section::Tickets, &[subject.as_bytes(), reason.as_bytes()]);
    padded(&full.key()[..ID_PREFIX]).unwrap_or(full)
}

fn padded(prefix: &str) -> Option<Place> {
    Place::at(Section::Tickets, &format!("{prefix:0<32}"))
}

fn archive_of(id: &str) -> Place {
    Place::of(Section::Tickets, &[id.as_bytes()])
}

fn encode(ticket: &Ticket) -> Bytes {
    serde_json::to_vec(ticket).expect("a ticket has only strings and numbers").into()
}

fn decode(bytes: Bytes) -> Option<Stored> {
    Some(Stored { ticket: serde_json::from_slice(&bytes).ok()?, bytes })
}

const ID_PREFIX: usize = 16;
