//! The scripts repeat `budget::decide` and the transitions of `Account`. Seeded random histories go
//! through both stores, on one made-up clock, and must get the same verdicts and leave the same accounts.

use std::num::NonZeroU32;
use std::time::Duration;

use fastrand::Rng;

use super::harness::in_minutes;
use super::{Harness, Redis};
use crate::budget::{
    Account, AccountId, Amount, Breakdown, Denial, Ending, Grant, GrantId, Input, KeyId, Limit,
    Limits, Link, ReserveRequest, Settlement, Sharing, Spend, Unseen, UsageRow, Usd, Verdict,
};
use crate::runtime::clock;
use crate::store::{LeaseHandle, ReserveOutcome, Store};
use crate::time::{Day, Timestamp};

const WORKFLOWS: [&str; 5] = ["a", "a~b", "a~b~c", "a~d", "e"];

#[tokio::test]
#[ignore = "needs redis-server"]
async fn both_stores_agree_on_random_histories() {
    let redis = Redis::start();
    let (embedded, shared) = (Harness::embedded(), Harness::shared(&redis.url()));
    let (mut verdicts, mut usage_rows) = (Vec::new(), 0);
    for seed in 0..150 {
        let mut history = History::new([&embedded.store, &shared.store], seed);
        for step in 0..60 {
            verdicts.extend(history.step(&format!("seed {seed}, step {step}")).await);
        }
        let rows = usage(&embedded.store, &history).await;
        assert_eq!(rows, usage(&shared.store, &history).await, "seed {seed}");
        usage_rows += rows.len();
    }

    // Agreement means little unless the histories reach every verdict.
    assert!(usage_rows > 150);
    use Limit::*;
    for limit in
        [Iterations, Failures, Tokens, InputTokens, OutputTokens, Usd, Kill, Loop, Rpm, Tpm]
    {
        let is_denied = |verdict: &_| matches!(verdict, Verdict::Deny(it) if it.limit == limit);
        assert!(verdicts.iter().any(is_denied), "{limit:?} never denied a call");
    }
    assert!(verdicts.iter().any(|verdict| matches!(verdict, Verdict::Wait { .. })));
    assert!(verdicts.iter().any(|it| matches!(it, Verdict::Admit(it) if it.waived.is_some())));
    assert!(verdicts.iter().any(|it| matches!(it, Verdict::Admit(it) if it.low_level.is_some())));
    assert!(verdicts.iter().any(|it| matches!(it, Verdict::Admit(it) if it.unseen_endings > 1)));
    let is_by_doubt = |it: &Denial| it.needed > 0 && it.left + it.spent < it.ceiling;
    assert!(verdicts.iter().any(|it| matches!(it, Verdict::Deny(it) if is_by_doubt(it))));
}

struct History<'a> {
    stores: [&'a Store; 2],
    rng: Rng,
    now: Timestamp,
    tenant: Link,
    key: Link,
    /// The terms that each workflow usually presents.
    workflows: Vec<Link>,
    calls: Vec<Call>,
}

#[derive(Default)]
struct Call {
    tabs: [LeaseHandle; 2],
    chain: Vec<Link>,
    is_admitted: bool,
    held: Spend,
    margin: Spend,
    unseen_endings: u8,
}

impl<'a> History<'a> {
    fn new(stores: [&'a Store; 2], seed: u64) -> Self {
        let (mut rng, name, expires) = (Rng::with_seed(seed), format!("t{seed}"), in_minutes(600));
        let [rpm, tpm] = [10, 10_000].map(|most| maybe(&mut rng, most).map(|rate| rate as u32));
        let (rpm, tpm) = (rpm.and_then(NonZeroU32::new), tpm.and_then(NonZeroU32::new));
        let terms = Limits { rpm, tpm, max_tokens: maybe(&mut rng, 200_000), ..Limits::default() };
        let tenant = Link {
            id: AccountId::of_tenant(&name, "today"),
            limits: terms,
            expires,
            winds_down: false,
        };
        let key = Link {
            id: AccountId::of_key(&name, KeyId::from_random(rng.u64(..))),
            limits: Limits {
                max_usd: maybe(&mut rng, 900_000_000).map(Usd::from_nanos),
                ..Limits::default()
            },
            ..tenant.clone()
        };
        let link = |it| Link {
            id: AccountId::new(&name, it),
            limits: limits(&mut rng),
            expires,
            winds_down: rng.bool(),
        };
        let workflows = WORKFLOWS.map(link).into();
        Self { stores, rng, now: clock::wall(), tenant, key, workflows, calls: Vec::new() }
    }

    async fn step(&mut self, at: &str) -> Option<Verdict> {
        self.now = self.now.plus(Duration::from_millis(self.rng.u64(..3000)));
        let id = self.workflows[self.rng.usize(..WORKFLOWS.len())].id.clone();
        let ([one, other], mut verdict) = (self.stores, None);
        match self.rng.u8(..100) {
            0 => assert_eq!(one.kill(&id).await, other.kill(&id).await, "{at}"),
            1..8 => {
                let [iterations, tokens, nanos] = [4, 9000, 9_000_000].map(|it| self.rng.u64(..it));
                let by = Grant { iterations, tokens, usd: Usd::from_nanos(nanos) };
                let id = [&id, &id, &self.key.id][self.rng.usize(..3)];
                let once =
                    maybe(&mut self.rng, 1).map(|key| GrantId { key, amounts: iterations / 2 });
                let outcome = one.grant(id, by, once).await;
                assert_eq!(outcome, other.grant(id, by, once).await, "{at}");
            }
            roll @ 8..60 if !self.calls.is_empty() => {
                let mut call = self.calls.swap_remove(self.rng.usize(..self.calls.len()));
                let is_retried = roll < 20;
                self.settle(&mut call, is_retried);
                if is_retried {
                    verdict = Some(self.reserve(call, at).await);
                }
            }
            _ => {
                let call = Call { chain: self.chain(&id), ..Call::default() };
                verdict = Some(self.reserve(call, at).await);
            }
        }
        for id in [&self.tenant.id, &self.key.id, &self.workflows[2].id, &id] {
            assert_eq!(accounts(one, id).await, accounts(other, id).await, "{at}: {id}");
        }
        verdict
    }

    fn chain(&mut self, own: &AccountId) -> Vec<Link> {
        let lineage = self.workflows.iter().filter(|link| own.is_within(&link.id));
        let tenant = (self.rng.u8(..4) > 0).then_some(&self.tenant);
        let key = self.rng.bool().then_some(&self.key);
        let mut chain: Vec<_> = tenant.into_iter().chain(key).cloned().collect();
        if key.is_some() && self.rng.u8(..3) == 0 {
            return chain;
        }
        chain.extend(lineage.cloned());
        if self.rng.u8(..8) == 0 {
            let own = chain.last_mut().unwrap();
            (own.limits, own.expires) = (limits(&mut self.rng), in_minutes(self.rng.u64(60..900)));
        }
        chain
    }

    async fn reserve(&mut self, mut call: Call, at: &str) -> Verdict {
        let rng = &mut self.rng;
        let (mut tokens, mut nanos) = (0, 0);
        let [least, likely, most] = [4000, 1000, 8000].map(|step| {
            (tokens, nanos) = (tokens + amount(rng, step), nanos + amount(rng, step * 10_000));
            Amount { tokens, usd: Usd::from_nanos(nanos) }
        });
        use Sharing::*;
        let request = ReserveRequest {
            opens: !call.is_admitted,
            iteration: !call.is_admitted && rng.u8(..8) > 0,
            input: Input { most, likely, least },
            output: amount(rng, 40_000),
            choices: 1 + maybe(rng, 3).unwrap_or(0),
            output_rate: Usd::from_nanos(amount(rng, 20_000_000_000)),
            sharing: [TakesFree, TakesFree, LeavesHalf, WaitsForAll, IgnoresHolds][rng.usize(..5)],
            least_output: maybe(rng, 9000).filter(|_| call.is_admitted),
            cache_loss: Usd::from_nanos(amount(rng, 20_000_000)),
            is_strict: rng.u8(..5) == 0,
            cooldown: Duration::from_millis(rng.u64(..20_000)),
            loop_length: (rng.u8(..25) == 0).then(|| rng.u64(1..5)),
            observes: rng.u8(..10) == 0,
        };
        let mut verdicts = Vec::new();
        for (store, handle) in self.stores.iter().zip(&mut call.tabs) {
            handle.set_target(&call.chain, "upstream", "reserved");
            let outcome = store.reserve_at(handle, &call.chain, &request, self.now).await;
            verdicts.push(match outcome.unwrap() {
                ReserveOutcome::Reserved(reservation) => Verdict::Admit(reservation),
                ReserveOutcome::Busy { level, .. } => Verdict::Wait { level },
                ReserveOutcome::Denied(denial) => Verdict::Deny(denial),
            });
        }
        assert_eq!(verdicts[0], verdicts[1], "{at}: {request:?} on {:?}", call.chain);
        if let Verdict::Admit(reservation) = verdicts[0] {
            (call.is_admitted, call.held) = (true, call.held.plus(reservation.hold));
            (call.margin, call.unseen_endings) = (reservation.margin, reservation.unseen_endings);
        }
        if call.is_admitted {
            self.calls.push(call);
        }
        verdicts[0]
    }

    /// A call that is to be retried keeps its iteration.
    fn settle(&mut self, call: &mut Call, is_retried: bool) {
        let rng = &mut self.rng;
        let iterations = if is_retried { 0 } else { call.held.iterations };
        let failed = Ending::Failed {
            next_trial: self.now.plus(Duration::from_secs(10 - 3 * rng.u64(..4))),
            took: Duration::from_millis(rng.u64(..4) * 1500),
        };
        let endings = [None, Some(Ending::Completed), Some(failed)];
        let settlement = Settlement {
            release: Spend { iterations, ..call.held },
            margin: call.margin,
            unseen: rng
                .bool()
                .then_some(Unseen { endings: call.unseen_endings + 1, doubt: call.margin }),
            charge: Spend {
                iterations: rng.u64(..=iterations),
                input_tokens: amount(rng, 4000),
                output_tokens: amount(rng, 4000),
                usd: Usd::from_nanos(amount(rng, 30_000_000)),
            },
            upstream: ["one", "other"][rng.usize(..2)],
            breakdown: Breakdown {
                cache_read: amount(rng, 9),
                cache_write: amount(rng, 9),
                is_unpriced: true,
                is_estimated: rng.bool(),
            },
            model: ["small", "large", ""][rng.usize(..3)],
            ending: endings[rng.usize(..3)].filter(|_| !is_retried),
        };
        (call.held, call.margin) = (call.held.minus(settlement.release), Spend::default());
        for (store, handle) in self.stores.iter().zip(&mut call.tabs) {
            store.settle_at(handle, &call.chain, &settlement, self.now);
        }
    }
}

/// Without their rate limiters and margins, which Redis does not report. Those show in the waits of
/// denials, and in reservations.
async fn accounts(store: &Store, id: &AccountId) -> Vec<Option<Account>> {
    let Account { requests, tokens, margin, .. } = Account::default();
    let lineage = store.lineage(id).await.unwrap();
    lineage
        .into_iter()
        .map(|account| account.map(|it| Account { requests, tokens, margin, ..it }))
        .collect()
}

async fn usage(store: &Store, history: &History<'_>) -> Vec<UsageRow> {
    let (last, mut rows) = (Day::of(history.now), Vec::new());
    for day in [last.plus(-1), last] {
        rows.extend(store.usage(day, Some(history.tenant.id.tenant())).await.unwrap());
    }
    rows.sort_by_key(|row| (row.day, row.name.clone()));
    rows
}

fn limits(rng: &mut Rng) -> Limits {
    Limits {
        max_iterations: maybe(rng, 20),
        max_tokens: maybe(rng, 100_000),
        max_input_tokens: maybe(rng, 20_000),
        max_output_tokens: maybe(rng, 80_000),
        max_usd: maybe(rng, 900_000_000).map(Usd::from_nanos),
        max_failures: maybe(rng, 3),
        read_only_from: maybe(rng, 10),
        final_answer: rng.bool(),
        ..Limits::default()
    }
}

fn maybe(rng: &mut Rng, most: u64) -> Option<u64> {
    (rng.u8(..3) == 0).then(|| rng.u64(..=most))
}

/// Often zero or tiny, which is where rounding and the smallest cap matter.
fn amount(rng: &mut Rng, most: u64) -> u64 {
    let most = [0, 32, most, most, most][rng.usize(..5)];
    rng.u64(..=most)
}
