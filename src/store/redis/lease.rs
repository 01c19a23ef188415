//! One call's reservation in Redis.
//!
//! Every message about a lease is numbered, and states its totals: all that the call now holds, and
//! all that it has been charged. Redis applies the difference from the last totals that it saw. So a
//! message that is repeated, overtaken or lost does no harm, and one that follows a forfeit undoes it.

use std::sync::Arc;
use std::time::Duration;

use redis::{Script, ScriptInvocation};

use super::codec::{self, Numbers, RESERVE, SETTLE, ScriptReply, millis};
use super::{Redis, keys};
use crate::budget::{
    Ending, Input, Link, ReserveRequest, RowName, Settlement, Spend, UsageTotals, Verdict,
};
use crate::runtime::clock;
use crate::store::{ReserveOutcome, StoreError};
use crate::time::{Day, Timestamp};

pub(in crate::store) struct Lease {
    store: Arc<Redis>,
    chain: Vec<Link>,
    day: Day,
    state: State,
}

#[derive(Default)]
struct State {
    /// Empty until the first message.
    key: String,
    sequence: u64,
    held: Spend,
    /// The part of `held` that is not charged if this node dies.
    margin: Spend,
    charged: Spend,
    /// Present once Redis is known to have a record of it.
    renewal: Option<Arc<Renewal>>,
    settlements: u64,
    /// How often it has been told to wait since it was last admitted.
    waits: u32,
    /// Whether Redis may hold more than `held`, or may yet, for a reservation that was not answered.
    is_in_doubt: bool,
    /// Whether a late copy of a message may still arrive, which Redis needs a record to recognise.
    may_be_duplicated: bool,
}

/// A lease is renewed for as long as this lasts.
pub(super) struct Renewal {
    store: Arc<Redis>,
    key: String,
}

impl Lease {
    pub fn new(store: &Arc<Redis>, chain: &[Link], day: Day) -> Box<Self> {
        let (store, chain) = (Arc::clone(store), chain.into());
        Box::new(Self { store, chain, day, state: State::default() })
    }

    pub async fn reserve(
        &mut self,
        row: &RowName,
        request: &ReserveRequest,
        now: Timestamp,
    ) -> Result<ReserveOutcome, StoreError> {
        if !self.store.connector.is_up() {
            return Err(StoreError::Unavailable);
        }
        let Input { most, likely, least } = request.input;
        let flags = [request.opens, request.iteration, request.observes, request.is_strict];
        let numbers = Numbers::default()
            .add(flags.map(u64::from))
            .add([most, likely, least].into_iter().flat_map(|it| [it.tokens, it.usd.nanos()]))
            .add([
                request.output,
                request.choices,
                request.output_rate.nanos(),
                request.sharing as u64,
                request.cache_loss.nanos(),
                millis(request.cooldown),
            ])
            .optional([request.least_output, request.loop_length])
            .add(self.chain.iter().map(|link| link.winds_down.into()));
        let script = self.message(&RESERVE, numbers, row, now);

        let (was_in_doubt, failures) =
            (std::mem::replace(&mut self.state.is_in_doubt, true), self.store.connector.failures());
        let reply = self.store.connector.run(&script).await;
        let was_repeated = self.store.connector.failures() != failures;
        self.state.may_be_duplicated |= was_repeated;
        // A refusal leaves no record, so a late copy of the reservation might yet be admitted.
        self.state.is_in_doubt = was_in_doubt
            || reply == Err(StoreError::Unavailable)
            || (was_repeated && self.state.renewal.is_none());
        let mut reply = ScriptReply::new(reply?);
        self.store.count_opened(&self.chain, reply.opened()?);

        let state = &mut self.state;
        Ok(match reply.verdict() {
            Verdict::Admit(reservation) => {
                (state.held, state.waits) = (state.held.plus(reservation.hold), 0);
                state.margin = state.margin.plus(reservation.margin);
                state.renewal.get_or_insert_with(|| {
                    self.store.leases.insert(state.key.clone(), self.chain[0].id.clone());
                    Arc::new(Renewal { store: Arc::clone(&self.store), key: state.key.clone() })
                });
                ReserveOutcome::Reserved(reservation)
            }
            // A release can come from any node, and is too common to be announced.
            Verdict::Wait { level } => {
                let pause = FIRST_PAUSE * (1 << state.waits.min(MAX_DOUBLINGS));
                state.waits += 1;
                let has_lapsed_leases = reply.flag();
                if has_lapsed_leases {
                    let tenant = self.chain[0].id.tenant();
                    // If this fails, the call finds them again when it next asks.
                    let _ = Box::pin(self.store.sweep_tenant(tenant, now, Duration::ZERO)).await;
                }
                let released = Box::pin(tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())));
                ReserveOutcome::Busy { level: level.min(self.chain.len() - 1), released }
            }
            Verdict::Deny(denial) => ReserveOutcome::Denied(denial),
        })
    }

    pub fn settle(&mut self, row: &RowName, settlement: &Settlement<'_>, now: Timestamp) {
        let Settlement { release, margin, charge, unseen, ending, .. } = *settlement;
        let state = &mut self.state;
        (state.held, state.charged) = (state.held.minus(release), state.charged.plus(charge));
        state.margin = state.margin.minus(margin);
        state.settlements += 1;
        // If nothing was reserved, Redis must keep a record in order to recognise a repeat of this message.
        let is_admitted = state.renewal.is_some();
        state.may_be_duplicated |= std::mem::take(&mut state.is_in_doubt) || !is_admitted;
        let failure = match ending {
            Some(Ending::Failed { next_trial, took }) => {
                [Some(next_trial.millis()), Some(millis(took))]
            }
            _ => [None, None],
        };
        let numbers = Numbers::default()
            .add([state.settlements])
            .add(
                [is_admitted, state.may_be_duplicated, ending == Some(Ending::Completed)]
                    .map(u64::from),
            )
            .optional(failure)
            .add([release.minus(margin).input_tokens])
            .spend(charge)
            .optional([unseen.map(|it| it.endings.into())])
            .spend(unseen.map(|it| it.doubt).unwrap_or_default())
            .add(UsageTotals::of_settlement(settlement).numbers());
        let script = self.message(&SETTLE, numbers, row, now);
        self.store.send_settlement(script, self.chain[0].id.clone(), self.state.renewal.clone());

        if is_admitted && self.state.held.is_zero() {
            self.state = State::default();
        }
    }

    fn message(
        &mut self,
        script: &'static Script,
        numbers: Numbers,
        row: &RowName,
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
        let totals = Numbers::default()
            .add([state.sequence])
            .spend(state.held)
            .spend(state.margin)
            .spend(state.charged)
            .add([self.day.number().into()]);
        let mut call = self.store.account_script(script, self.chain[0].id.tenant(), now);
        call.key(&state.key).arg([totals.0, numbers.0].concat()).arg(row.without_tenant());
        for link in &self.chain {
            call.key(keys::account(&link.id)).arg(codec::terms(link));
        }
        call.key(&keys::usage(self.chain[0].id.tenant(), self.day));
        call
    }
}

/// A call that ends without the answer to its reservation has sent nothing, and so owes nothing.
impl Drop for Lease {
    fn drop(&mut self) {
        if self.state.is_in_doubt {
            let row = RowName::new(self.chain[0].id.tenant(), None, "", "");
            self.settle(&row, &Settlement::default(), clock::wall());
        }
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.store.leases.remove(&self.key);
    }
}

const FIRST_PAUSE: Duration = Duration::from_millis(30);
const MAX_DOUBLINGS: u32 = 4;
