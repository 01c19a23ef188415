//! Leases in Redis, when messages go astray and nodes fall silent.

use std::time::Duration;

use redis::Cmd;

use super::bench::{iterations, request, spent, tokens};
use super::tap::{Loss, Tap};
use super::wait::eventually;
use super::{Bench, Redis};
use crate::budget::{Ending, Limit, ReserveRequest, Settlement, Spend};
use crate::config::{RedisTarget, StorePolicy};
use crate::store::{LeaseHandle, ReserveOutcome};

const LEASES: &str = "fuseline:1:{acme}:leases";

async fn tapped() -> Option<(Redis, Tap, Bench)> {
    let redis = Redis::start()?;
    let tap = Tap::before(&redis);
    // Has Redis learn the script, so that no message is sent again for the lack of it.
    let direct = Bench::shared(&redis.url());
    direct.barrier(&direct.chain("other", iterations(0))).await;
    let bench = Bench::shared(&tap.url());
    Some((redis, tap, bench))
}

fn deliver(redis: &Redis, message: &Cmd) {
    message.exec(&mut redis.connection()).unwrap();
}

/// As if it had been found overdue long ago, and the grace had passed too.
pub async fn force_forfeit(redis: &Redis, bench: &Bench, workflow: &str) {
    eventually("the lease is forfeited", async || {
        for lease in redis.query::<Vec<String>>(&format!("ZRANGE {LEASES} 0 -1")) {
            redis.query::<()>(&format!("ZADD {LEASES} XX 0.5 {lease}"));
        }
        bench.balance(workflow).await.1.is_zero()
    })
    .await;
}

pub async fn settled(bench: &Bench) {
    let node = bench.store.peers().unwrap();
    eventually("Redis has every settlement", async || node.unsettled() == 0).await;
}

#[tokio::test]
async fn a_lost_message_or_reply_charges_once() {
    for loss in [Loss::Message, Loss::Reply] {
        let Some((redis, tap, bench)) = tapped().await else { return };
        tap.lose_next(loss);
        let call = bench.begin(&bench.chain("run", iterations(1)), request(100, 500)).await;
        assert_eq!(bench.balance("run").await, (Spend::default(), spent(1, 100, 500)));

        tap.lose_next(loss);
        bench.end(call, spent(1, 90, 20), "model", Ending::Completed);
        settled(&bench).await;

        let messages = tap.messages();
        assert_eq!(messages.len(), 4);
        for late in &messages {
            deliver(&redis, late);
            let account = bench.account("run").await;
            assert_eq!((account.used, account.held), (spent(1, 90, 20), Spend::default()));
            assert_eq!(account.by_model, [("model".into(), spent(1, 90, 20))]);
        }
    }
}

#[tokio::test]
async fn a_settlement_that_is_overtaken_or_repeated_charges_once() {
    let Some((redis, tap, bench)) = tapped().await else { return };
    let mut call = bench.begin(&bench.chain("run", iterations(5)), request(100, 500)).await;
    let (release, charge) = (spent(0, 100, 500), spent(0, 100, 7));
    let broken = Settlement { release, charge, model: "first", ending: None };
    bench.store.settle(&mut call.handle, &call.chain, &broken);
    let retry = ReserveRequest { opens: false, iteration: false, ..request(100, 500) };
    bench.store.reserve(&mut call.handle, &call.chain, &retry).await.unwrap();
    bench.end(call, spent(1, 100, 20), "second", Ending::Completed);
    settled(&bench).await;
    let messages = tap.messages();

    // Reservations are 0 and 2. A call waits for those, so only its settlements can fall behind.
    let orders: [&[usize]; 4] =
        [&[0, 2, 1, 3], &[0, 2, 3, 1, 1], &[0, 2, 3], &[0, 0, 1, 1, 0, 2, 2, 1, 3, 3, 1]];
    for order in orders {
        redis.query::<()>("FLUSHALL");
        order.iter().for_each(|at| deliver(&redis, &messages[*at]));
        assert_eq!(bench.balance("run").await, (spent(1, 200, 27), Spend::default()), "{order:?}");
        let by_model = bench.account("run").await.by_model;
        let first = by_model.iter().find(|(model, _)| &**model == "first").map(|(_, spend)| *spend);
        assert_eq!(first, order.contains(&1).then_some(spent(1, 100, 7)), "{order:?}");
    }
}

#[tokio::test]
async fn a_late_copy_of_a_refused_reservation_holds_nothing() {
    let Some((redis, tap, bench)) = tapped().await else { return };
    let chain = bench.chain("run", tokens(1000));
    let rival = bench.begin(&chain, request(100, 900)).await;
    tap.lose_next(Loss::Message);
    assert!(matches!(bench.reserve(&chain, request(100, 100)).await, ReserveOutcome::Busy(_)));
    bench.end(rival, spent(1, 100, 20), "model", Ending::Completed);
    settled(&bench).await;

    deliver(&redis, &tap.messages()[1]);

    assert_eq!(bench.balance("run").await, (spent(1, 100, 20), Spend::default()));
}

#[tokio::test]
async fn a_reservation_that_was_never_answered_is_given_back() {
    let Some(redis) = Redis::start() else { return };
    let bench = Bench::shared(&redis.url());
    let chain = bench.chain("run", iterations(5));
    bench.spend(&chain, 10, 20).await;

    redis.freeze();
    assert!(
        bench.store.reserve(&mut Default::default(), &chain, &request(100, 500)).await.is_err()
    );
    redis.thaw();

    settled(&bench).await;
    eventually("the store is back", async || bench.store.is_available()).await;
    assert_eq!(bench.balance("run").await, (spent(1, 10, 20), Spend::default()));
}

#[tokio::test]
async fn a_late_settlement_undoes_a_forfeit() {
    let Some(redis) = Redis::start() else { return };
    let bench = Bench::shared(&redis.url());
    let call = bench.begin(&bench.chain("run~child", iterations(5)), request(100, 500)).await;
    force_forfeit(&redis, &bench, "run").await;
    assert_eq!(bench.balance("run").await.0, spent(1, 100, 500));

    bench.end(call, spent(1, 90, 20), "model", Ending::Completed);

    for workflow in ["run", "run~child"] {
        assert_eq!(bench.balance(workflow).await, (spent(1, 90, 20), Spend::default()));
    }
}

#[tokio::test]
async fn only_a_lease_that_is_not_renewed_lapses() {
    let Some(redis) = Redis::start() else { return };
    let policy = StorePolicy { lease: Duration::from_secs(2), ..StorePolicy::default() };
    let bench = Bench::at(RedisTarget::parse(&redis.url(), None).unwrap(), policy);
    let _live = bench.begin(&bench.chain("live", iterations(5)), request(100, 500)).await;
    drop(bench.begin(&bench.chain("silent", iterations(5)), request(100, 500)).await);

    eventually("the silent call is charged in full", async || {
        bench.balance("silent").await == (spent(1, 100, 500), Spend::default())
    })
    .await;

    assert_eq!(bench.balance("live").await, (Spend::default(), spent(1, 100, 500)));
}

#[tokio::test]
async fn a_lease_that_ran_out_while_redis_was_silent_is_not_forfeited_at_once() {
    let Some(redis) = Redis::start() else { return };
    let bench = Bench::shared(&redis.url());
    let chain = bench.chain("run", tokens(2000));
    let _live = bench.begin(&chain, request(100, 1900)).await;

    redis.query::<()>(&format!("ZUNIONSTORE {LEASES} 1 {LEASES} WEIGHTS 0"));

    assert!(matches!(bench.reserve(&chain, request(100, 100)).await, ReserveOutcome::Busy(_)));
    assert_eq!(bench.balance("run").await, (Spend::default(), spent(1, 100, 1900)));
}

#[tokio::test]
async fn a_renewal_undoes_a_forfeit_and_the_stop_that_it_caused() {
    let Some(redis) = Redis::start() else { return };
    let bench = Bench::shared(&redis.url());
    let chain = bench.chain("run", tokens(2000));
    let live = bench.begin(&chain, request(100, 1900)).await;
    force_forfeit(&redis, &bench, "run").await;
    assert_eq!(bench.barrier(&chain).await, (0, Limit::Tokens));

    // A node renews its leases at the end of an outage.
    redis.query::<()>("CONFIG SET maxmemory 1");
    eventually("the outage is noticed", async || !bench.store.is_available()).await;
    redis.query::<()>("CONFIG SET maxmemory 0");
    eventually("the store is back", async || bench.store.is_available()).await;

    let account = bench.account("run").await;
    assert_eq!((account.used, account.held), (Spend::default(), spent(1, 100, 1900)));
    assert!(account.tripped.is_none());
    bench.end(live, spent(1, 5, 5), "model", Ending::Completed);
    assert_eq!(bench.balance("run").await, (spent(1, 5, 5), Spend::default()));
}

#[tokio::test]
async fn a_late_copy_of_an_unmetered_attempts_settlement_charges_nothing() {
    let Some((redis, tap, bench)) = tapped().await else { return };
    let (chain, mut handle) = (bench.chain("run", iterations(5)), LeaseHandle::default());
    let unmetered =
        Settlement { charge: spent(0, 100, 7), model: "first", ..Settlement::default() };
    bench.store.settle(&mut handle, &chain, &unmetered);
    settled(&bench).await;
    bench.store.reserve(&mut handle, &chain, &request(100, 500)).await.unwrap();
    let (release, charge) = (spent(1, 100, 500), spent(1, 100, 20));
    bench.store.settle(&mut handle, &chain, &Settlement { release, charge, ..unmetered });
    settled(&bench).await;

    deliver(&redis, &tap.messages()[0]);

    assert_eq!(bench.balance("run").await, (spent(1, 200, 27), Spend::default()));
}
