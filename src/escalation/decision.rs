//! Carries out what a person decides. None of this may be cancelled, since it takes several steps.

use std::sync::Arc;

use super::message::Event;
use super::{Desk, Ruling, State, Stored, Ticket, archive_of, encode, padded, place_of};
use crate::budget::AccountId;
use crate::gateway::Gateway;
use crate::refusal::{Reason, Refusal};
use crate::store::{Expect, Place, StoreError};
use crate::{clock, persist};

/// The ticket is closed before its grant is made, so that two approvals cannot both make one. If
/// either step fails, the ticket is open again.
pub async fn decide(gateway: &Arc<Gateway>, id: &str, ruling: Ruling) -> Result<Ticket, Refusal> {
    let desk = Desk(gateway);
    let unknown = || Refusal::new(Reason::NotFound, "No ticket has that id.");
    let place = id.split_once('-').and_then(|(prefix, _)| padded(prefix)).ok_or_else(unknown)?;
    loop {
        let stored = match desk.read(&place).await?.filter(|stored| stored.ticket.id == id) {
            Some(stored) => stored,
            None => desk.read(&archive_of(id)).await?.ok_or_else(unknown)?,
        };
        if stored.ticket.state != State::Open {
            let state = if stored.ticket.state == State::Approved { "approved" } else { "denied" };
            let message = format!("That ticket has been {state} already.");
            return Err(Refusal::new(Reason::TicketClosed, message));
        }
        let decided = stored.ticket.decided(ruling, clock::wall());
        match desk.close_and_grant(&place, &stored, &decided).await {
            Ok(false) => {}
            Ok(true) => {
                desk.conclude(&place, &decided).await;
                return Ok(decided);
            }
            Err(error) => {
                reopen(gateway, stored.ticket, &decided).await;
                return Err(error.into());
            }
        }
    }
}

async fn reopen(gateway: &Arc<Gateway>, open: Ticket, decided: &Ticket) {
    let (gateway, decided) = (Arc::clone(gateway), Expect::Exactly(Some(encode(decided))));
    let attempt = move || {
        let (gateway, open, decided) = (Arc::clone(&gateway), open.clone(), decided.clone());
        async move { Desk(&gateway).write(&open.matter.place(), decided, &open).await.map(drop) }
    };
    if attempt().await.is_err() {
        persist::later("reopening a ticket", attempt);
    }
}

impl Desk<'_> {
    /// Approves the tickets that a direct grant has answered, or denies those of a killed workflow.
    pub async fn follow(&self, account: &AccountId, ruling: Ruling) -> Result<(), StoreError> {
        for reason in WORKFLOW_REASONS.into_iter().filter(|reason| answers(ruling, *reason)) {
            let place = place_of(account.as_str(), reason.as_str());
            while let Some(stored) = self.read(&place).await? {
                if stored.ticket.state == State::Open {
                    let decided = stored.ticket.decided(ruling, clock::wall());
                    if !self.close(&place, &stored, &decided).await? {
                        continue;
                    }
                    self.conclude(&place, &decided).await;
                } else if ruling != Ruling::Deny {
                    // A grant after a denial is a change of mind, so the workflow may ask again.
                    self.end_quiet(&place, &stored.ticket).await?;
                }
                break;
            }
        }
        self.0.store.announce(account);
        Ok(())
    }

    async fn close_and_grant(
        &self,
        place: &Place,
        open: &Stored,
        decided: &Ticket,
    ) -> Result<bool, StoreError> {
        let is_closed = self.close(place, open, decided).await?;
        if let Some((account, raise)) = decided.granted().filter(|_| is_closed) {
            self.0.store.raise(account, raise).await?;
        }
        Ok(is_closed)
    }

    /// False if somebody else changed the ticket first.
    async fn close(
        &self,
        place: &Place,
        open: &Stored,
        decided: &Ticket,
    ) -> Result<bool, StoreError> {
        self.write(place, Expect::Exactly(Some(open.bytes.clone())), decided).await
    }

    /// What follows a decision, once any grant has been made.
    async fn conclude(&self, place: &Place, ticket: &Ticket) {
        let is_approved = ticket.state == State::Approved;
        if is_approved {
            // The quiet ends by itself in a moment, and the grant stands either way.
            let _ = self.end_quiet(place, ticket).await;
        }
        self.announce(if is_approved { Event::Approved } else { Event::Denied }, ticket);
        ticket.matter.account.as_ref().inspect(|account| self.0.store.announce(account));
    }

    async fn end_quiet(&self, place: &Place, ticket: &Ticket) -> Result<(), StoreError> {
        let ended = Ticket { quiet_until: clock::wall(), ..ticket.clone() };
        self.write(place, Expect::Exactly(Some(encode(ticket))), &ended).await.map(drop)
    }
}

fn answers(ruling: Ruling, reason: Reason) -> bool {
    let Ruling::Approve(raise) = ruling else { return true };
    match reason {
        Reason::IterationsSpent => raise.iterations > 0,
        Reason::TokensSpent => raise.tokens > 0,
        Reason::UsdSpent => raise.usd.nanos() > 0,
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
