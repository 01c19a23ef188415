//! The ways to reach Redis: a cluster, Sentinel, a password and TLS.

use super::bench::{iterations, request, spent};
use super::leases::settled;
use super::wait::{eventually, patiently};
use super::{Bench, Redis, accounts, assert_keys_are_versioned_and_expire, listing};
use crate::budget::{Ending, Limit, Spend};
use crate::config::{RedisTarget, StorePolicy};
use crate::store::StoreError;
use crate::store::notices::Notice;

/// Three masters, each with a third of the slots, in order.
async fn cluster() -> Option<Vec<Redis>> {
    let start = |_| Redis::with("cluster-enabled yes\ncluster-require-full-coverage no");
    let nodes = (0..3).map(start).collect::<Option<Vec<_>>>()?;
    for (at, node) in nodes.iter().enumerate() {
        let slots: Vec<_> = (16_384 * at / 3..16_384 * (at + 1) / 3).collect();
        redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec(&mut node.connection()).unwrap();
        node.query::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", nodes[(at + 1) % 3].port()));
    }
    let is_ready = |node: &Redis| {
        let facts: String = node.query("CLUSTER INFO");
        facts.contains("cluster_state:ok") && facts.contains("cluster_slots_ok:16384")
    };
    eventually("the cluster has formed", async || nodes.iter().all(is_ready)).await;
    Some(nodes)
}

#[tokio::test]
async fn accounts_work_on_a_cluster_of_three() {
    let Some(nodes) = cluster().await else { return };
    // It is seen to be a cluster even so.
    nodes[0].query::<()>("ACL SETUSER blind on nopass ~* +@all -info");
    nodes[1..].iter().for_each(|node| node.query("ACL SETUSER blind on nopass ~* +@all"));
    let url = nodes[0].url().replace("://", "://blind:any@");

    listing::filters_narrow_either_order(&Bench::shared(&url)).await;
    accounts::all(&Bench::shared(&url), "cluster").await;

    for node in &nodes {
        assert!(!node.query::<Vec<String>>("KEYS *:account:*").is_empty());
        assert_keys_are_versioned_and_expire(node);
    }
}

#[tokio::test]
async fn a_silent_shard_fails_only_its_own_tenants() {
    let Some(nodes) = cluster().await else { return };
    let shard = |tag: &str| {
        let slot: usize = nodes[0].query(&format!("CLUSTER KEYSLOT {tag}"));
        (1..3).filter(|at| slot >= 16_384 * at / 3).count()
    };
    let bench = Bench::shared(&nodes[0].url());
    let tenant_on = |wanted: usize| {
        bench.of(&(0..1000).map(|n| format!("t{n}")).find(|name| shard(name) == wanted).unwrap())
    };
    let silent = (shard("#nodes") + 1) % 3;
    let (stricken, spared) = (tenant_on(silent), tenant_on((silent + 1) % 3));
    let (lost, kept) = (stricken.chain("run", iterations(9)), spared.chain("run", iterations(9)));
    spared.spend(&kept, 1, 1).await;
    let in_flight = stricken.begin(&lost, request(100, 500)).await;
    let killed = stricken.id("run");
    bench.store.kill(&killed).await.unwrap();
    let listener = bench.store.listen();

    nodes[silent].freeze();
    bench.store.notices.send(Notice::Missed).unwrap();
    stricken.end(in_flight, spent(1, 90, 5), "model", Ending::Completed);
    let outage = async {
        for _ in 0..2 {
            assert_eq!(bench.store.register(&lost).await, Err(StoreError::Unavailable));
            assert!(bench.store.is_available());
            spared.spend(&kept, 1, 1).await;
        }
        nodes[silent].thaw();
    };

    tokio::join!(
        patiently("the kill is read", bench.store.wait_for_kill(listener, &killed)),
        outage
    );
    settled(&bench).await;
    assert_eq!(stricken.balance("run").await, (spent(1, 90, 5), Spend::default()));
}

#[tokio::test]
async fn servers_that_are_not_a_cluster_are_not_used_as_one() {
    let Some((one, other)) = Redis::start().zip(Redis::start()) else { return };
    let several = format!("{},127.0.0.1:{}", one.url(), other.port());
    for url in [several, one.url().replace("://", "+cluster://")] {
        let bench = Bench::shared(&url);
        let enrolled = bench.store.register(&bench.chain("run", iterations(1))).await;
        assert_eq!(enrolled, Err(StoreError::Unavailable), "{url}");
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
    let in_flight = bench.begin(&chain, request(100, 500)).await;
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
            bench.store.register(&bench.chain("run", iterations(1))).await,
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
        let target = RedisTarget::parse(&url, Some(trusted.cert.pem())).unwrap();
        let bench = Bench::at(target, StorePolicy::default());
        assert_eq!(bench.store.register(&bench.chain("run", iterations(1))).await, expected);
    }
}
