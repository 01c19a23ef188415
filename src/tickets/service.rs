//! Opens tickets in the store, announces them, and carries out what a person decides.
//!
//! The latest ticket for a workflow and a reason is stored under a key made from those two. Every
//! change is a compare-and-swap on that key. So on any number of nodes, only one such ticket can be
//! open, and it can be decided only once.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use prometheus::IntGauge;
use tokio::task::spawn_blocking;

use super::message::Event;
use super::{BudgetWarning, Incident, Resolution, State, Ticket, Webhook};
use crate::budget::{AccountId, Grant, Limit};
use crate::config::DueTimes;
use crate::error::{Reason, Refusal};
use crate::runtime::clock;
use crate::store::{
    Entry, Expect, Key, Namespace, Owner, Store, StoreError, grant_id, retry_in_background,
};
use crate::time::Timestamp;

/// The tickets in a store, under one config's due times and webhooks.
pub struct TicketService {
    pub store: Arc<Store>,
    pub due: DueTimes,
    pub webhooks: Vec<Webhook>,
    /// The gauges of open tickets, indexed by priority.
    pub open: [IntGauge; 4],
}

/// A ticket, and the bytes that it was read from.
struct StoredTicket {
    ticket: Ticket,
    bytes: Bytes,
}

impl Incident {
    /// Says that a call waits for the decision until `deadline`. That is rounded up to a second, so
    /// that a burst of calls changes the ticket once.
    pub fn hold_until(&mut self, deadline: Instant) {
        let millis = clock::wall().plus(deadline.duration_since(clock::now())).millis();
        self.holds_until = Some(Timestamp::from_millis(millis.next_multiple_of(1000)));
    }

    fn store_key(&self) -> Key {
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

    /// Returns the ticket for an incident. That is an open ticket, which may be new, or a decided
    /// one whose quiet period includes `occurred_at`.
    pub async fn report(
        &self,
        incident: Incident,
        occurred_at: Timestamp,
    ) -> Result<Ticket, StoreError> {
        self.open_or_update(&incident, occurred_at).await.inspect_err(|error| {
            let Incident { account, reason, priority, upstream, .. } = &incident;
            let workflow = account.as_ref().map(AccountId::as_str);
            tracing::error!(%error, reason, ?priority, workflow, upstream, "a ticket could not be opened");
        })
    }

    async fn open_or_update(
        &self,
        incident: &Incident,
        occurred_at: Timestamp,
    ) -> Result<Ticket, StoreError> {
        let (key, due) = (incident.store_key(), self.due);
        loop {
            let (current, now) = (self.read(&key).await?, clock::wall());
            let (ticket, event) = match current.as_ref().map(|stored| &stored.ticket) {
                Some(ticket) if ticket.state == State::Open => {
                    match ticket.updated_by(incident, due, now) {
                        Some(updated) => {
                            // A hold that is only extended is not announced again.
                            let is_announced = updated.incident.priority > ticket.incident.priority
                                || (updated.holds(now) && !ticket.holds(now));
                            (updated, is_announced.then_some(Event::Raised))
                        }
                        None => return Ok(ticket.clone()),
                    }
                }
                Some(ticket) if occurred_at <= ticket.quiet_until => return Ok(ticket.clone()),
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

    /// Returns every ticket, ordered by [`Ticket::sort_key`].
    pub async fn list(&self) -> Result<Vec<Ticket>, StoreError> {
        self.with_all(|all| {
            let mut tickets: Vec<_> = all.into_iter().map(|stored| stored.ticket).collect();
            tickets.sort_by_cached_key(Ticket::sort_key);
            // A ticket that is being archived is briefly stored under two keys.
            tickets.dedup_by(|a, b| a.id == b.id);
            tickets
        })
        .await
    }

    /// Announces overdue tickets and removes expired holds. Returns how many tickets it read.
    pub async fn send_reminders(&self) -> Result<usize, StoreError> {
        let (due, mut counts) = (self.due, [0; 4]);
        let all = self.with_all(|all| all).await?;
        let seen = all.len();
        for StoredTicket { ticket, bytes } in all {
            counts[ticket.incident.priority as usize] += i64::from(ticket.state == State::Open);
            let released = ticket.without_expired_hold(clock::wall());
            let reminded = released.as_ref().unwrap_or(&ticket).reminded(due, clock::wall());
            let Some(changed) = reminded.as_ref().or(released.as_ref()) else { continue };
            if self
                .write(&ticket.incident.store_key(), Expect::Exactly(Some(bytes)), changed)
                .await?
                && reminded.is_some()
            {
                self.announce(Event::Overdue, changed);
            }
        }
        self.open.iter().zip(counts).for_each(|(gauge, count)| gauge.set(count));
        Ok(seen)
    }

    /// The ticket is closed before its grant is made, so that two approvals cannot both make one.
    /// If either step fails, the ticket is reopened. The caller must not cancel this. With a `tenant`,
    /// no other's ticket is found.
    pub async fn decide(
        self: &Arc<Self>,
        id: &str,
        tenant: Option<&str>,
        resolution: Resolution,
    ) -> Result<Ticket, Refusal> {
        let unknown = || {
            Refusal::new(
                Reason::NotFound,
                "No ticket has that id. `fuseline tickets list --all` lists them.",
            )
        };
        let key = id
            .split_once('-')
            .and_then(|(prefix, _)| key_from_prefix(prefix))
            .ok_or_else(unknown)?;
        loop {
            let stored = match self.read(&key).await?.filter(|stored| stored.ticket.id == id) {
                Some(stored) => stored,
                None => self.read(&archive_key(id)).await?.ok_or_else(unknown)?,
            };
            if tenant.is_some() && stored.ticket.incident.tenant() != tenant {
                return Err(unknown());
            }
            if stored.ticket.state != State::Open {
                let state =
                    if stored.ticket.state == State::Approved { "approved" } else { "denied" };
                let message = format!("That ticket has been {state} already.");
                return Err(Refusal::new(Reason::TicketClosed, message));
            }
            let decided = stored.ticket.decided(resolution, clock::wall());
            match self.close_and_grant(&key, &stored, &decided).await {
                Ok(false) => {}
                Ok(true) => {
                    self.finish_decision(&key, &decided).await;
                    return Ok(decided);
                }
                Err(error) => {
                    self.reopen(stored.ticket, &decided).await;
                    return Err(error.into());
                }
            }
        }
    }

    async fn reopen(self: &Arc<Self>, open: Ticket, decided: &Ticket) {
        let (tickets, decided) = (Arc::clone(self), Expect::Exactly(Some(encode(decided))));
        let attempt = move || {
            let (tickets, open, decided) = (Arc::clone(&tickets), open.clone(), decided.clone());
            async move { tickets.write(&open.incident.store_key(), decided, &open).await.map(drop) }
        };
        if attempt().await.is_err() {
            retry_in_background("reopening a ticket", attempt);
        }
    }

    /// Approves a workflow's tickets after a direct grant, or denies them after a kill. The caller
    /// must not cancel this, since it takes several steps.
    pub async fn resolve_for_workflow(
        &self,
        account: &AccountId,
        resolution: Resolution,
    ) -> Result<(), StoreError> {
        for reason in WORKFLOW_REASONS.into_iter().filter(|reason| resolves(resolution, *reason)) {
            self.resolve(&key_of(account.as_str(), reason.as_str()), resolution).await?;
        }
        self.store.notify_change(account);
        Ok(())
    }

    /// Approves the tickets that a tenant's or a key's ceiling caused, after a grant to its `account`.
    pub async fn resolve_for_budget(
        &self,
        account: &AccountId,
        grant: Grant,
    ) -> Result<(), StoreError> {
        let reason = Reason::of_limit(Limit::Usd, account).as_str();
        for Ticket { incident, .. } in self.list().await? {
            if incident.reason == reason
                && incident.tenant() == Some(account.tenant())
                && account.key().is_none_or(|key| incident.key == Some(key))
            {
                self.resolve(&incident.store_key(), Resolution::Approve(grant)).await?;
            }
        }
        Ok(())
    }

    pub fn warn(&self, warning: &BudgetWarning<'_>) {
        self.webhooks.iter().for_each(|webhook| webhook.warn(warning));
    }

    /// Closes a ticket whose cause has been dealt with in another way.
    async fn resolve(&self, key: &Key, resolution: Resolution) -> Result<(), StoreError> {
        while let Some(stored) = self.read(key).await? {
            if stored.ticket.state == State::Open {
                let decided = stored.ticket.decided(resolution, clock::wall());
                if !self.close(key, &stored, &decided).await? {
                    continue;
                }
                self.finish_decision(key, &decided).await;
            } else if resolution != Resolution::Deny {
                // A grant after a denial overrides it, so the workflow may open a new ticket.
                self.end_quiet_period(key, &stored.ticket, stored.bytes).await?;
            }
            break;
        }
        Ok(())
    }

    async fn close_and_grant(
        &self,
        key: &Key,
        open: &StoredTicket,
        decided: &Ticket,
    ) -> Result<bool, StoreError> {
        let is_closed = self.close(key, open, decided).await?;
        for (account, grant) in decided.granted().into_iter().filter(|_| is_closed) {
            // If one fails and the ticket is approved again, the others are not made twice.
            let once = grant_id(format!("{} {grant:?}", decided.id).as_bytes(), grant);
            self.store.grant(account, grant, Some(once)).await?;
        }
        Ok(is_closed)
    }

    /// Returns false if somebody else changed the ticket first.
    async fn close(
        &self,
        key: &Key,
        open: &StoredTicket,
        decided: &Ticket,
    ) -> Result<bool, StoreError> {
        self.write(key, Expect::Exactly(Some(open.bytes.clone())), decided).await
    }

    /// Announces a decision and wakes the waiting calls, once any grant has been made.
    async fn finish_decision(&self, key: &Key, ticket: &Ticket) {
        let is_approved = ticket.state == State::Approved;
        if is_approved {
            // On an error the quiet period soon ends by itself, and the grant is still valid.
            let _ = self.end_quiet_period(key, ticket, encode(ticket)).await;
        }
        self.announce(if is_approved { Event::Approved } else { Event::Denied }, ticket);
        ticket.incident.account.as_ref().inspect(|account| self.store.notify_change(account));
    }

    /// `bytes` are what the store holds for `ticket`.
    async fn end_quiet_period(
        &self,
        key: &Key,
        ticket: &Ticket,
        bytes: Bytes,
    ) -> Result<(), StoreError> {
        let ended = Ticket { quiet_until: clock::wall(), ..ticket.clone() };
        self.write(key, Expect::Exactly(Some(bytes)), &ended).await.map(drop)
    }

    fn announce(&self, event: Event, ticket: &Ticket) {
        let Incident { account, reason, priority, upstream, .. } = &ticket.incident;
        let workflow = account.as_ref().map(AccountId::as_str);
        tracing::warn!(ticket = ticket.id, ?event, reason, ?priority, workflow, upstream, "ticket");
        self.webhooks.iter().for_each(|webhook| webhook.announce(event, ticket));
    }

    async fn read(&self, key: &Key) -> Result<Option<StoredTicket>, StoreError> {
        Ok(self.store.get(key).await?.and_then(decode))
    }

    /// There can be thousands of tickets, so they are decoded and worked on off the calls' threads.
    async fn with_all<T: Send + 'static>(
        &self,
        work: impl FnOnce(Vec<StoredTicket>) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let all = self.store.tickets().await?;
        // Reminders run every second, which would keep a thread alive on an idle gateway.
        if all.is_empty() {
            return Ok(work(Vec::new()));
        }
        let worked = spawn_blocking(|| work(all.into_iter().filter_map(decode).collect()));
        worked.await.map_err(|_| StoreError::Unavailable)
    }

    async fn write(&self, key: &Key, expect: Expect, ticket: &Ticket) -> Result<bool, StoreError> {
        let Incident { account, upstream, .. } = &ticket.incident;
        let entry = Entry {
            value: encode(ticket),
            expires: ticket.expires(clock::wall()),
            is_evictable: ticket.is_evictable(),
            // An upstream's ticket is everyone's, whichever workflow met the fault first.
            owner: Owner::of(account.as_ref().filter(|_| upstream.is_none())),
        };
        self.store.swap(key, expect, Some(entry)).await
    }
}

/// Only the start of the hash is used, so that a ticket's id can hold it and stay short.
fn key_of(subject: &str, reason: &str) -> Key {
    let full = Key::of(Namespace::Tickets, &[subject.as_bytes(), reason.as_bytes()]);
    key_from_prefix(&full.as_str()[..ID_PREFIX]).unwrap_or(full)
}

fn key_from_prefix(prefix: &str) -> Option<Key> {
    Key::at(Namespace::Tickets, &format!("{prefix:0<32}"))
}

fn archive_key(id: &str) -> Key {
    Key::of(Namespace::Tickets, &[id.as_bytes()])
}

fn encode(ticket: &Ticket) -> Bytes {
    serde_json::to_vec(ticket).expect("a ticket has only strings and numbers").into()
}

fn decode(bytes: Bytes) -> Option<StoredTicket> {
    Some(StoredTicket { ticket: serde_json::from_slice(&bytes).ok()?, bytes })
}

/// Whether a direct grant or a kill resolves a ticket that was opened for `reason`.
fn resolves(resolution: Resolution, reason: Reason) -> bool {
    let Resolution::Approve(grant) = resolution else { return true };
    match reason {
        Reason::IterationsSpent => grant.iterations > 0,
        Reason::TokensSpent => grant.tokens > 0,
        Reason::UsdSpent => grant.usd.nanos() > 0,
        Reason::TenantBudgetSpent | Reason::KeyBudgetSpent => false,
        _ => true,
    }
}

const WORKFLOW_REASONS: [Reason; 7] = [
    Reason::IterationsSpent,
    Reason::TokensSpent,
    Reason::UsdSpent,
    Reason::FailuresSpent,
    Reason::LoopDetected,
    Reason::TenantBudgetSpent,
    Reason::KeyBudgetSpent,
];
const ID_PREFIX: usize = 16;
