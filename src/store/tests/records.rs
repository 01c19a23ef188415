//! Decision records, and the count of workflows.

use std::ops::Range;

use super::wait::eventually;
use super::{Harness, Redis};
use crate::budget::{AccountId, Limits};
use crate::config::StorePolicy;
use crate::runtime::clock;
use crate::store::StoreError;

super::on_both_stores!(
    a_workflow_keeps_its_latest_decisions,
    a_full_store_serves_only_those_it_knows
);

async fn a_workflow_keeps_its_latest_decisions(harness: &Harness) {
    let record = |workflow: &str, numbers: Range<u64>| {
        for number in numbers {
            let line =
                format!(r#"{{"tenant":"acme","workflow":"{workflow}","request_id":{number}}}"#);
            harness.store.record(
                &harness.id(workflow),
                format!("{line}\n").as_bytes(),
                clock::wall(),
            );
        }
    };
    let read = async |workflow: &str, field: &str| -> Vec<u64> {
        let entries = harness.store.decisions(&harness.id(workflow)).await.unwrap();
        assert!(entries.iter().all(|entry| entry.record["seq"] == entry.seq));
        entries.iter().map(|entry| entry.record[field].as_u64().unwrap()).collect()
    };
    harness.store.register(&harness.chain("busy", Limits::default())).await.unwrap();

    record("without-account", 0..3);
    record("busy", 0..1300);
    harness.store.save_decisions(&harness.id("busy")).await.unwrap();

    assert_eq!(read("busy", "request_id").await, Vec::from_iter(300..1300));
    assert!(read("busy", "seq").await.is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(read("without-account", "request_id").await, [0, 1, 2]);
    assert!(read("unknown", "request_id").await.is_empty());
}

async fn a_full_store_serves_only_those_it_knows(harness: &Harness) {
    harness.store.set_policy(StorePolicy { max_workflows: 2, ..StorePolicy::default() });
    let chain = |workflow: &str| harness.chain(workflow, Limits::default());
    harness.store.register(&chain("one")).await.unwrap();
    harness.store.register(&chain("two")).await.unwrap();

    // Redis's count is not exact at every moment.
    let mut newcomers = 0..;
    eventually("a new workflow is refused", async || {
        let name = format!("new{}", newcomers.next().unwrap());
        harness.store.register(&chain(&name)).await == Err(StoreError::Full)
    })
    .await;

    harness.spend(&chain("one"), 1, 1).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn in_redis_a_tenants_quietest_workflows_lose_their_records_to_its_bound() {
    let redis = Redis::start();
    let harness = Harness::shared(&redis.url());
    let (capacity, line) = (200_000, format!(r#"{{"padding":"{}"}}"#, "x".repeat(86)));
    harness.store.set_policy(StorePolicy { decision_log: capacity, ..StorePolicy::default() });
    let write = async |id: AccountId, records: usize| {
        (0..records).for_each(|_| harness.store.record(&id, line.as_bytes(), clock::wall()));
        harness.store.decisions(&id).await.unwrap().len()
    };
    write(harness.of("other").id("run"), 1).await;

    // Records that a workflow's later ones have pushed out no longer count.
    assert_eq!(write(harness.id("busy"), 5000).await, 1000);
    for number in 0..100 {
        assert_eq!(write(harness.id(&format!("run{number:03}")), 100).await, 100);
    }

    let streams: Vec<String> = redis.query("KEYS *{acme}:decisions:*");
    assert!((10..=capacity / (100 * line.len())).contains(&streams.len()), "{streams:?}");
    assert_eq!(write(harness.id("busy"), 0).await, 0);
    assert_eq!(write(harness.of("other").id("run"), 0).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn in_redis_a_tree_with_many_children_loses_its_records_before_a_sibling() {
    let redis = Redis::start();
    let harness = Harness::shared(&redis.url());
    harness.store.set_policy(StorePolicy { decision_log: 100_000, ..StorePolicy::default() });
    let write = async |workflow: &str, records: usize| {
        harness.store.register(&harness.chain(workflow, Limits::default())).await.unwrap();
        (0..records)
            .for_each(|_| harness.store.record(&harness.id(workflow), b"{}", clock::wall()));
        harness.store.decisions(&harness.id(workflow)).await.unwrap().len()
    };
    write("sibling", 3).await;
    for number in 0..100 {
        assert_eq!(write(&format!("greedy~{number:03}"), 1).await, 1);
    }

    assert_eq!((write("sibling", 0).await, write("greedy~000", 0).await), (3, 0));
    assert_eq!(redis.query::<Vec<String>>("KEYS *:decisions:*").len(), 100_000 / 4100);
}
