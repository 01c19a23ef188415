//! One call's reservation in Redis.
//!
//! Every message about a lease is numbered, and states its totals: all that the call now holds, and
//! all that it has been charged. Redis applies the difference from the last totals that it saw. So a
//! message that is repeated, overtaken or lost does no harm, and one that follows a forfeit undoes it.

use std::sync::Arc;
use std::time::Duration;

use redis::{Script, ScriptInvocation};

use super::codec::{self, Numbers, RESERVE, Reply, SETTLE, millis};
use super::{Redis, keys};
use crate::budget::{Ask, Ending, Link, Settlement, Spend, Verdict};
use crate::clock::{self, Timestamp};
use crate::store::{Reservation, StoreError};

pub(in crate::store) struct Lease {
    store: Arc<Redis>,
    chain: Vec<Link>,
    state: State,
}

#[derive(Default)]
struct State {
    /// Empty until the first message.
    key: String,
    sequence: u64,
    held: Spend,
    charged: Spend,
    /// Whether Redis is known to have a record of it.
    is_granted: bool,
    /// Whether a reservation was sent and not answered, so that Redis may hold more than `held`.
    is_in_doubt: bool,
    /// Whether a copy of a reservation may still be on its way, which only a record can turn away.
    may_be_echoed: bool,
}

impl Lease {
    pub fn new(store: &Arc<Redis>, chain: &[Link]) -> Self {
        Self { store: Arc::clone(store), chain: chain.into(), state: State::default() }
    }

    pub async fn reserve(&mut self, ask: &Ask, now: Timestamp) -> Result<Reservation, StoreError> {
        if !self.store.link.is_up() {
            return Err(StoreError::Unavailable);
        }
        let numbers = Numbers::default()
            .add([ask.opens, ask.iteration, ask.observes].map(u64::from))
            .add([
                ask.input,
                ask.output,
                ask.choices,
                ask.rates.input.nanos(),
                ask.rates.output.nanos(),
                millis(ask.cooldown),
            ])
            .maybe([ask.loop_length]);
        let script = self.message(&RESERVE, numbers, "", now);

        let (was_in_doubt, failures) =
            (std::mem::replace(&mut self.state.is_in_doubt, true), self.store.link.failures());
        let mut reply = Reply::new(self.store.link.run(&script).await?);
        self.state.is_in_doubt = was_in_doubt;
        self.state.may_be_echoed |= self.store.link.failures() != failures;
        self.store.note_opening(&self.chain, reply.opening()?);

        Ok(match reply.verdict() {
            Verdict::Grant(grant) => {
                self.state.held = self.state.held.plus(grant.hold);
                if !std::mem::replace(&mut self.state.is_granted, true) {
                    self.store.leases.insert(self.state.key.clone(), self.chain[0].id.clone());
                }
                Reservation::Granted(grant)
            }
            // A release can come from any node, and is too common to be announced.
            Verdict::Wait { .. } => Reservation::Busy(Box::pin(tokio::time::sleep(
                Duration::from_millis(fastrand::u64(20..100)),
            ))),
            Verdict::Deny(denial) => Reservation::Denied(denial),
        })
    }

    pub fn settle(&mut self, settlement: &Settlement<'_>, now: Timestamp) {
        let Settlement { release, charge, model, ending } = *settlement;
        let state = &mut self.state;
        (state.held, state.charged) = (state.held.minus(release), state.charged.plus(charge));
        state.may_be_echoed |= std::mem::take(&mut state.is_in_doubt);
        let next_trial = match ending {
            Some(Ending::Failed { next_trial }) => Some(next_trial.millis()),
            _ => None,
        };
        // Without a grant, only its record can tell Redis that it has seen this message before.
        let keeps_record = state.may_be_echoed || !state.is_granted;
        let numbers = Numbers::default()
            .add([state.is_granted, keeps_record, ending == Some(Ending::Completed)].map(u64::from))
            .maybe([next_trial])
            .add([release.input_tokens])
            .spend(charge);
        let script = self.message(&SETTLE, numbers, model, now);
        self.store.deliver(script, self.chain[0].id.clone());

        if self.state.is_granted && self.state.held.is_zero() {
            self.store.leases.remove(&std::mem::take(&mut self.state).key);
        }
    }

    fn message(
        &mut self,
        script: &'static Script,
        numbers: Numbers,
        model: &str,
        now: Timestamp,
    ) -> ScriptInvocation<'static> {
        let state = &mut self.state;
        if state.key.is_empty() {
            state.key = keys::of_tenant(
                self.chain[0].id.tenant(),
                format_args!("lease:{:032x}", self.store.unique()),
            );
        }
        state.sequence += 1;
        let totals =
            Numbers::default().add([state.sequence]).spend(state.held).spend(state.charged);
        let mut call = self.store.about_accounts(script, self.chain[0].id.tenant(), now);
        call.key(&state.key).arg([totals.0, numbers.0].concat()).arg(model);
        for link in &self.chain {
            call.key(keys::account(&link.id)).arg(codec::terms(link));
        }
        call
    }
}

/// A call that ends without the answer to its reservation has sent nothing, and so owes nothing.
/// One that was refused leaves a record, or a late copy of its reservation might yet be granted.
impl Drop for Lease {
    fn drop(&mut self) {
        if self.state.is_in_doubt || (self.state.may_be_echoed && !self.state.is_granted) {
            self.settle(&Settlement::default(), clock::wall());
        }
        self.store.leases.remove(&self.state.key);
    }
}
