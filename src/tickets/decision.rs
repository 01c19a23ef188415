//! Carries out what a person decides. None of this may be cancelled, since it takes several steps.

use std::sync::Arc;

use super::message::Event;
use super::{
    Resolution, State, Stored, Ticket, TicketService, archive_key, encode, key_of, padded,
};
use crate::budget::AccountId;
use crate::error::{Reason, Refusal};
use crate::runtime::clock;
use crate::store::{Expect, Key, StoreError, retry_in_background};

impl TicketService {
    /// The ticket is closed before its grant is made, so that two approvals cannot both make one. If
    /// either step fails, the ticket is open again.
    pub async fn decide(
        self: &Arc<Self>,
        id: &str,
        resolution: Resolution,
    ) -> Result<Ticket, Refusal> {
        let unknown = || Refusal::new(Reason::NotFound, "No ticket has that id.");
        let key = id.split_once('-').and_then(|(prefix, _)| padded(prefix)).ok_or_else(unknown)?;
        loop {
            let stored = match self.read(&key).await?.filter(|stored| stored.ticket.id == id) {
                Some(stored) => stored,
                None => self.read(&archive_key(id)).await?.ok_or_else(unknown)?,
            };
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
                    self.conclude(&key, &decided).await;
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
            async move { tickets.write(&open.incident.key(), decided, &open).await.map(drop) }
        };
        if attempt().await.is_err() {
            retry_in_background("reopening a ticket", attempt);
        }
    }

    /// Approves the tickets that a direct grant has answered, or denies those of a killed workflow.
    pub async fn follow(
        &self,
        account: &AccountId,
        resolution: Resolution,
    ) -> Result<(), StoreError> {
        for reason in WORKFLOW_REASONS.into_iter().filter(|reason| answers(resolution, *reason)) {
            let key = key_of(account.as_str(), reason.as_str());
            while let Some(stored) = self.read(&key).await? {
                if stored.ticket.state == State::Open {
                    let decided = stored.ticket.decided(resolution, clock::wall());
                    if !self.close(&key, &stored, &decided).await? {
                        continue;
                    }
                    self.conclude(&key, &decided).await;
                } else if resolution != Resolution::Deny {
                    // A grant after a denial is a change of mind, so the workflow may ask again.
                    self.end_quiet(&key, &stored.ticket).await?;
                }
                break;
            }
        }
        self.store.notify_change(account);
        Ok(())
    }

    async fn close_and_grant(
        &self,
        key: &Key,
        open: &Stored,
        decided: &Ticket,
    ) -> Result<bool, StoreError> {
        let is_closed = self.close(key, open, decided).await?;
        if let Some((account, grant)) = decided.granted().filter(|_| is_closed) {
            self.store.grant(account, grant).await?;
        }
        Ok(is_closed)
    }

    /// False if somebody else changed the ticket first.
    async fn close(&self, key: &Key, open: &Stored, decided: &Ticket) -> Result<bool, StoreError> {
        self.write(key, Expect::Exactly(Some(open.bytes.clone())), decided).await
    }

    /// What follows a decision, once any grant has been made.
    async fn conclude(&self, key: &Key, ticket: &Ticket) {
        let is_approved = ticket.state == State::Approved;
        if is_approved {
            // The quiet ends by itself in a moment, and the grant stands either way.
            let _ = self.end_quiet(key, ticket).await;
        }
        self.announce(if is_approved { Event::Approved } else { Event::Denied }, ticket);
        ticket.incident.account.as_ref().inspect(|account| self.store.notify_change(account));
    }

    async fn end_quiet(&self, key: &Key, ticket: &Ticket) -> Result<(), StoreError> {
        let ended = Ticket { quiet_until: clock::wall(), ..ticket.clone() };
        self.write(key, Expect::Exactly(Some(encode(ticket))), &ended).await.map(drop)
    }
}

fn answers(resolution: Resolution, reason: Reason) -> bool {
    let Resolution::Approve(grant) = resolution else { return true };
    match reason {
        Reason::IterationsSpent => grant.iterations > 0,
        Reason::TokensSpent => grant.tokens > 0,
        Reason::UsdSpent => grant.usd.nanos() > 0,
        Reason::TenantBudgetSpent => false,
        _ => true,
    }
}

const WORKFLOW_REASONS: [Reason; 6] = [
    Reason::IterationsSpent,
    Reason::TokensSpent,
    Reason::UsdSpent,
    Reason::FailuresSpent,
    Reason::LoopDetected,
    Reason::TenantBudgetSpent,
];
