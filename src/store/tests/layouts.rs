//! The ways to reach Redis: a cluster, Sentinel, a password and TLS.

use super::bench::{ask, iterations, spent};
use super::wait::eventually;
use super::{Bench, Redis, accounts, assert_keys_are_versioned_and_expire};
use crate::budget::{Ending, Limit, Spend};
use crate::store::redis::Target;
use crate::store::{Policy, StoreError};

#[tokio::test]
async fn accounts_work_on_a_cluster_of_three() {
    let start = |_| Redis::with("cluster-enabled yes");
    let Some(nodes) = (0..3).map(start).collect::<Option<Vec<_>>>() else { return };
    for (at, node) in nodes.iter().enumerate() {
        let slots: Vec<_> = (16_384 * at / 3..16_384 * (at + 1) / 3).collect();
        redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec(&mut node.connection()).unwrap();
        node.query::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", nodes[(at + 1) % 3].port()));
    }
    let is_ready = |node: &Redis| node.query::<String>("CLUSTER INFO").contains("cluster_state:ok");
    eventually("the cluster has formed", async || nodes.iter().all(is_ready)).await;

    accounts::all(&Bench::shared(&nodes[0].url()), "cluster").await;

    for node in &nodes {
        assert!(!node.query::<Vec<String>>("KEYS *:account:*").is_empty());
        assert_keys_are_versioned_and_expire(node);
    }
}

#[tokio::test]
async fn accounts_outlast_a_sentinel_failover() {
    let Some(mut master) = Redis::with("repl-diskless-sync-delay 0") else { return };
    let address = format!("127.0.0.1 {}", master.port());
    let replica = Redis::with(&format!("replicaof {address}")).unwrap();
    let has_replicated = async |marker: &str| {
        master.query::<()>(&format!("SET {marker} 1"));
        eventually(marker, async || replica.query(&format!("EXISTS {marker}"))).await;
    };
    has_replicated("the-replica-is-in-step").await;
    let settings = format!(
        "sentinel monitor main {address} 1\n\
         sentinel down-after-milliseconds main 2000\n\
         sentinel failover-timeout main 3000"
    );
    let sentinel = Redis::sentinel(&settings).unwrap();
    let bench = Bench::shared(&format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port()));
    accounts::all(&bench, "before").await;
    let chain = bench.chain("run", iterations(2));
    bench.spend(&chain, 10, 20).await;
    let in_flight = bench.begin(&chain, ask(100, 500)).await;
    has_replicated("the-replica-has-the-lease").await;

    master.stop();
    eventually("the outage is noticed", async || !bench.store.is_available()).await;
    bench.end(in_flight, spent(1, 90, 5), "model", Ending::Completed);
    let node = bench.store.peers().unwrap();
    eventually("the new master is in use", async || node.unsettled() == 0).await;

    assert_eq!(bench.balance("run").await, (spent(2, 100, 25), Spend::default()));
    assert_eq!(bench.barrier(&chain).await, (0, Limit::Iterations));
    accounts::all(&bench, "after").await;
}

#[tokio::test]
async fn a_password_must_be_right() {
    let Some(redis) = Redis::with("requirepass p@ss/word\nuser edge on >own ~fuseline:* +@all")
    else {
        return;
    };
    for (login, expected) in [
        (":p%40ss%2Fword@", Ok(())),
        ("edge:own@", Ok(())),
        (":wrong@", Err(StoreError::Unavailable)),
        ("", Err(StoreError::Unavailable)),
    ] {
        let bench = Bench::shared(&format!("redis://{login}127.0.0.1:{}/3", redis.port()));
        assert_eq!(
            bench.store.enrol(&bench.chain("run", iterations(1))).await,
            expected,
            "{login}"
        );
    }
}

#[tokio::test]
async fn tls_needs_a_certificate_that_is_trusted() {
    let generate = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (own, stranger, folder) = (generate(), generate(), tempfile::tempdir().unwrap());
    let (certificate, key) = (folder.path().join("certificate"), folder.path().join("key"));
    std::fs::write(&certificate, own.cert.pem()).unwrap();
    std::fs::write(&key, own.signing_key.serialize_pem()).unwrap();
    let settings = format!(
        "port 0\ntls-port {{port}}\ntls-auth-clients no\ntls-cert-file {certificate:?}\ntls-key-file {key:?}"
    );
    let Some(redis) = Redis::with(&settings) else { return };

    for (trusted, expected) in [(own, Ok(())), (stranger, Err(StoreError::Unavailable))] {
        let url = format!("rediss://127.0.0.1:{}", redis.port());
        let target = Target::parse(&url, Some(trusted.cert.pem())).unwrap();
        let bench = Bench::at(target, Policy::default());
        assert_eq!(bench.store.enrol(&bench.chain("run", iterations(1))).await, expected);
    }
}
