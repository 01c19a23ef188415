//! Brings in a person: opens tickets, announces them, and carries out what is decided.
//!
//! The latest ticket of a workflow and a reason is kept in a place that follows from those two. One
//! swap there is what lets only one be open, and lets it be decided only once, on any number of nodes.

mod message;
mod ticket;
mod webhook;

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;

use self::message::Event;
pub use self::message::Format;
pub use self::ticket::{Due, Matter, Priority, State, Ticket};
pub use self::webhook::Webhook;
use crate::budget::{AccountId, Raise};
use crate::clock::{self, Timestamp};
use crate::envelope::Claims;
use crate::gateway::Gateway;
use crate::refusal::{Reason, Refusal};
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
            holds: false,
        }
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
        let (place, due) = (matter.place(), self.0.snapshot().config.due);
        loop {
            let (current, now) = (self.read(&place).await?, clock::wall());
            let (ticket, event) = match current.as_ref().map(|stored| &stored.ticket) {
                Some(ticket) if ticket.state == State::Open => {
                    match ticket.raised_by(&matter, due, now) {
                        Some(raised) => (raised, Event::Raised),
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
                    (Ticket::open(id, matter.clone(), due, now), Event::Opened)
                }
            };
            if self.write(&place, Expect::Exactly(current.map(|it| it.bytes)), &ticket).await? {
                self.announce(event, &ticket);
                return Ok(ticket);
            }
        }
    }

    /// Approves with a grant, or without one denies.
    pub async fn decide(&self, id: &str, grant: Option<Raise>) -> Result<Ticket, Refusal> {
        let unknown = || Refusal::new(Reason::NotFound, "No ticket has that id.");
        let place =
            id.split_once('-').and_then(|(prefix, _)| padded(prefix)).ok_or_else(unknown)?;
        loop {
            let stored = match self.read(&place).await?.filter(|stored| stored.ticket.id == id) {
                Some(stored) => stored,
                None => self.read(&archive_of(id)).await?.ok_or_else(unknown)?,
            };
            if stored.ticket.state != State::Open {
                let state =
                    if stored.ticket.state == State::Approved { "approved" } else { "denied" };
                return Err(Refusal::new(
                    Reason::TicketClosed,
                    format!("That ticket has been {state} already."),
                ));
            }
            let Some(ticket) = self.close(&place, stored, grant).await? else { continue };
            if let Some((account, raise)) = ticket.granted() {
                self.0.store.raise(account, raise).await?;
            }
            self.conclude(&place, &ticket).await?;
            return Ok(ticket);
        }
    }

    /// Decides the tickets that a direct grant has answered, or without one those of a killed workflow.
    pub async fn follow(
        &self,
        account: &AccountId,
        grant: Option<Raise>,
    ) -> Result<(), StoreError> {
        let Raise { iterations, tokens, usd } = grant.unwrap_or_default();
        let answered = [
            (Reason::IterationsSpent, iterations > 0),
            (Reason::TokensSpent, tokens > 0),
            (Reason::UsdSpent, usd.nanos() > 0),
            (Reason::FailuresSpent, true),
            (Reason::LoopDetected, true),
            (Reason::TenantBudgetSpent, false),
        ];
        for (reason, _) in
            answered.into_iter().filter(|(_, is_answered)| *is_answered || grant.is_none())
        {
            let place = place_of(account.as_str(), reason.as_str());
            let decided = match self.read(&place).await? {
                Some(stored) if stored.ticket.state == State::Open => {
                    self.close(&place, stored, grant).await?
                }
                // A grant after a denial is a change of mind, so the workflow may ask again.
                Some(stored) if grant.is_some() => {
                    self.end_quiet(&place, &stored.ticket).await.map(|()| None)?
                }
                _ => None,
            };
            if let Some(ticket) = decided {
                self.conclude(&place, &ticket).await?;
            }
        }
        self.0.store.announce(account);
        Ok(())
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
        let mut tickets: Vec<_> = self.stored().await?.map(|stored| stored.ticket).collect();
        tickets.sort_by_cached_key(Ticket::rank);
        // One is in two places for a moment, on its way to the archive.
        tickets.dedup_by(|a, b| a.id == b.id);
        Ok(tickets)
    }

    /// Announces those that are overdue. Returns how many tickets it looked at.
    async fn remind(&self) -> Result<usize, StoreError> {
        let (due, mut counts, mut seen) = (self.0.snapshot().config.due, [0; 4], 0);
        for Stored { ticket, bytes } in self.stored().await? {
            seen += 1;
            counts[ticket.matter.priority as usize] += i64::from(ticket.state == State::Open);
            if let Some(reminded) = ticket.reminded(due, clock::wall())
                && self
                    .write(&ticket.matter.place(), Expect::Exactly(Some(bytes)), &reminded)
                    .await?
            {
                self.announce(Event::Overdue, &reminded);
            }
        }
        self.0.metrics.open_tickets.iter().zip(counts).for_each(|(gauge, count)| gauge.set(count));
        Ok(seen)
    }

    /// `None` if somebody else changed the ticket first.
    async fn close(
        &self,
        place: &Place,
        open: Stored,
        grant: Option<Raise>,
    ) -> Result<Option<Ticket>, StoreError> {
        let ticket = open.ticket.decided(grant, clock::wall());
        Ok(self.write(place, Expect::Exactly(Some(open.bytes)), &ticket).await?.then_some(ticket))
    }

    /// What follows a decision, once any grant has been made.
    async fn conclude(&self, place: &Place, ticket: &Ticket) -> Result<(), StoreError> {
        let is_approved = ticket.state == State::Approved;
        if is_approved {
            self.end_quiet(place, ticket).await?;
        }
        self.announce(if is_approved { Event::Approved } else { Event::Denied }, ticket);
        ticket.matter.account.as_ref().inspect(|account| self.0.store.announce(account));
        Ok(())
    }

    async fn end_quiet(&self, place: &Place, ticket: &Ticket) -> Result<(), StoreError> {
        let ended = Ticket { quiet_until: clock::wall(), ..ticket.clone() };
        self.write(place, Expect::Exactly(Some(encode(ticket))), &ended).await.map(drop)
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

    async fn stored(&self) -> Result<impl Iterator<Item = Stored> + use<>, StoreError> {
        Ok(self.0.store.tickets().await?.into_iter().filter_map(decode))
    }

    async fn write(
        &self,
        place: &Place,
        expect: Expect,
        ticket: &Ticket,
    ) -> Result<bool, StoreError> {
        let is_pressing = ticket.matter.holds || ticket.matter.priority >= Priority::High;
        let entry = Entry {
            value: encode(ticket),
            expires: ticket.decided_at.unwrap_or(ticket.due_at).plus(KEPT),
            is_evictable: ticket.state != State::Open || !is_pressing,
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
/// How long a ticket outlasts its decision, or its due time.
const KEPT: Duration = Duration::from_hours(7 * 24);
