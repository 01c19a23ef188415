//! Decision records, and the count of workflows.

use std::ops::Range;

use super::Bench;
use super::wait::eventually;
use crate::budget::Limits;
use crate::store::{Policy, StoreError};

super::on_both_stores!(
    a_workflow_keeps_its_latest_decisions,
    a_full_store_serves_only_those_it_knows
);

async fn a_workflow_keeps_its_latest_decisions(bench: &Bench) {
    let record = |workflow: &str, numbers: Range<u64>| {
        for number in numbers {
            let line =
                format!(r#"{{"tenant":"acme","workflow":"{workflow}","request_id":{number}}}"#);
            bench.store.record(&bench.id(workflow), format!("{line}\n").as_bytes());
        }
    };
    let read = async |workflow: &str, field: &str| -> Vec<u64> {
        let records = bench.store.decisions(&bench.id(workflow)).await.unwrap();
        records.iter().map(|record| record[field].as_u64().unwrap()).collect()
    };
    bench.store.enrol(&bench.chain("busy", Limits::default())).await.unwrap();

    record("without-account", 0..3);
    record("busy", 0..1300);
    bench.store.save_decisions(&bench.id("busy")).await.unwrap();

    assert_eq!(read("busy", "request_id").await, Vec::from_iter(300..1300));
    assert!(read("busy", "seq").await.is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(read("without-account", "request_id").await, [0, 1, 2]);
    assert!(read("unknown", "request_id").await.is_empty());
}

async fn a_full_store_serves_only_those_it_knows(bench: &Bench) {
    bench.store.set_policy(Policy { max_workflows: 2, ..Policy::default() });
    let chain = |workflow: &str| bench.chain(workflow, Limits::default());
    bench.store.enrol(&chain("one")).await.unwrap();
    bench.store.enrol(&chain("two")).await.unwrap();

    // Redis's count is not exact at every moment.
    let mut newcomers = 0..;
    eventually("a new workflow is refused", async || {
        let name = format!("new{}", newcomers.next().unwrap());
        bench.store.enrol(&chain(&name)).await == Err(StoreError::Full)
    })
    .await;

    bench.spend(&chain("one"), 1, 1).await;
}
