//! Accounts. Each case keeps to its own tenant, so that all of them can share a store.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio::task::JoinSet;

use super::Harness;
use super::harness::{dollars, in_minutes, iterations, request, spent, tokens};
use super::wait::with_timeout;
use crate::budget::{
    Denial, Ending, Grant, GrantOutcome, Limit, Limits, ReserveRequest, Spend, ToolAccess, Trip,
    Usd,
};
use crate::store::{MAX_DESCENDANTS, ReserveOutcome, StoreError};
use crate::time::Timestamp;

macro_rules! cases {
    ($($case:ident),+ $(,)?) => {
        super::on_both_stores!($($case),+);

        /// Runs every case, each as a tenant whose name starts with `round`.
        pub async fn all(harness: &Harness, round: &str) {
            $(Box::pin($case(&harness.of(&format!("{round}-{}", stringify!($case))))).await;)+
        }
    };
}

cases!(
    a_hold_becomes_a_charge,
    racing_calls_get_only_the_ceiling,
    each_ceiling_denies,
    a_call_waits_for_what_is_only_held,
    an_absurd_charge_does_not_wrap,
    children_share_their_parents_budget,
    a_tree_has_a_cap,
    workflows_share_their_tenants_ceiling,
    a_tenant_is_held_to_its_rates,
    a_grant_raises_the_ceiling,
    failures_stop_a_workflow,
    calls_that_fail_together_count_once_in_any_order,
    the_last_iterations_wind_down,
    a_kill_reaches_descendants_only,
    a_loop_stops_until_a_grant,
    spend_is_kept_by_model,
);

async fn a_hold_becomes_a_charge(harness: &Harness) {
    assert_eq!(harness.store.lineage(&harness.id("run")).await, Ok(vec![None]));
    let chain = harness.chain("run", iterations(5));

    let call = harness.begin(&chain, request(100, 500)).await;
    assert_eq!(harness.balance("run").await, (Spend::default(), spent(1, 100, 500)));
    harness.end(call, spent(1, 90, 20), "model", Ending::Completed);

    let account = harness.account("run").await;
    assert_eq!((account.used, account.held), (spent(1, 90, 20), Spend::default()));
    assert_eq!((account.limits, account.expires), (iterations(5), chain[0].expires));
}

async fn racing_calls_get_only_the_ceiling(harness: &Harness) {
    let mut calls = JoinSet::new();
    for _ in 0..100 {
        let harness = harness.clone();
        calls.spawn(async move {
            match harness.reserve(&harness.chain("run", iterations(10)), request(10, 10)).await {
                ReserveOutcome::Reserved(reservation) => Some(reservation.iteration),
                _ => None,
            }
        });
    }
    let mut granted: Vec<_> = calls.join_all().await.into_iter().flatten().collect();
    granted.sort_unstable();
    assert_eq!(granted, Vec::from_iter(1..=10));
}

async fn each_ceiling_denies(harness: &Harness) {
    let none = Limits::default();
    for (limit, limits, ceiling, used, needed) in [
        (Limit::Iterations, iterations(1), 1, 1, 0),
        (Limit::Tokens, tokens(305), 305, 300, 26),
        (Limit::InputTokens, Limits { max_input_tokens: Some(105), ..none }, 105, 100, 10),
        (Limit::OutputTokens, Limits { max_output_tokens: Some(205), ..none }, 205, 200, 16),
        (Limit::Usd, Limits { max_usd: Some(dollars(0.000_51)), ..none }, 510_000, 500_000, 42_000),
    ] {
        let chain = harness.chain(limit.name(), limits);
        harness.spend(&chain, 100, 200).await;
        assert_eq!(
            harness.denial(&chain, request(10, 100)).await,
            Denial {
                left: ceiling - used,
                needed,
                usd_left: limits.max_usd.map(|max| max.minus(dollars(0.0005))),
                ..Denial::new(0, limit, ceiling, used)
            }
        );
        assert_eq!(harness.account(limit.name()).await.tripped, Some(Trip { limit, height: 0 }));
    }
}

async fn a_call_waits_for_what_is_only_held(harness: &Harness) {
    let chain = harness.chain("run", tokens(1000));
    let first = harness.begin(&chain, request(100, 4000)).await;
    assert_eq!(first.reservation.output_cap, Some(900));

    let ReserveOutcome::Busy { released: release, .. } =
        harness.reserve(&chain, request(100, 4000)).await
    else {
        panic!("the call did not wait")
    };
    harness.end(first, spent(1, 100, 50), "model", Ending::Completed);
    with_timeout("the call may ask again", release).await;

    assert_eq!(harness.begin(&chain, request(100, 4000)).await.reservation.output_cap, Some(750));
}

async fn an_absurd_charge_does_not_wrap(harness: &Harness) {
    let chain = harness.chain("run", tokens(1000));
    let most = u64::MAX;
    let usd = Usd::from_nanos(most);
    for call in
        [harness.begin(&chain, request(1, 20)).await, harness.begin(&chain, request(1, 20)).await]
    {
        let charge = Spend { iterations: 1, input_tokens: most, output_tokens: most, usd };
        harness.end(call, charge, "model", Ending::Completed);
    }
    let denial = harness.denial(&chain, request(1, 20)).await;
    assert!(denial.limit == Limit::Tokens && denial.spent >= 1 << 61, "{denial:?}");
    assert!(harness.account("run").await.used.usd.nanos() >= 1 << 61);
}

async fn children_share_their_parents_budget(harness: &Harness) {
    let mut narrow = harness.chain("run~a", iterations(2));
    narrow[1].limits = iterations(1);
    harness.spend(&narrow, 10, 20).await;
    assert_eq!(harness.denied_by(&narrow).await, (1, Limit::Iterations));

    let deep = harness.chain("run~b~c", iterations(2));
    harness.spend(&deep, 1, 2).await;
    assert_eq!(harness.denied_by(&deep).await, (0, Limit::Iterations));

    assert_eq!(harness.balance("run").await, (spent(2, 11, 22), Spend::default()));
    assert_eq!(harness.balance("run~b").await, (spent(1, 1, 2), Spend::default()));
    assert_eq!(harness.account("run").await.descendants, 3);
    let trip = Trip { limit: Limit::Iterations, height: 2 };
    assert_eq!(harness.account("run~b~c").await.tripped, Some(trip));
}

async fn a_tree_has_a_cap(harness: &Harness) {
    let register = async |workflow: &str| {
        harness.store.register(&harness.tenants_chain(workflow, Limits::default())).await
    };
    for child in 0..MAX_DESCENDANTS / 8 {
        register(&format!("run~{child}~b~c~d~e~f~g~h")).await.unwrap();
    }
    for extra in ["run~extra", "run~0~extra"] {
        assert_eq!(register(extra).await, Err(StoreError::TreeFull));
    }
    for served in ["run", "run~0~b", "other~child"] {
        assert_eq!(register(served).await, Ok(()));
    }
}

async fn workflows_share_their_tenants_ceiling(harness: &Harness) {
    harness.spend(&harness.tenants_chain("one", tokens(600)), 100, 200).await;
    harness.spend(&harness.tenants_chain("two", tokens(600)), 100, 200).await;
    assert_eq!(
        harness.denied_by(&harness.tenants_chain("three", tokens(600))).await,
        (0, Limit::Tokens)
    );

    let neighbour = harness.of(&format!("{}-neighbour", harness.tenant));
    neighbour.spend(&neighbour.tenants_chain("one", tokens(600)), 1, 20).await;
    assert_eq!(harness.account("one").await.used, spent(1, 100, 200));
}

async fn a_tenant_is_held_to_its_rates(harness: &Harness) {
    let rpm = Limits { rpm: NonZeroU32::new(1), ..Limits::default() };
    harness.spend(&harness.tenants_chain("one", rpm), 1, 1).await;
    let denial = harness.denial(&harness.tenants_chain("two", rpm), request(1, 1)).await;
    assert_eq!((denial.limit, denial.ceiling), (Limit::Rpm, 1));
    assert!(denial.wait.is_some_and(|wait| wait <= Duration::from_mins(1)), "{denial:?}");

    let chain = harness.tenants_chain("one", Limits { tpm: NonZeroU32::new(1000), ..tokens(9999) });
    let overestimated = harness.begin(&chain, request(1000, 100)).await;
    assert_eq!(harness.denial(&chain, request(900, 100)).await.limit, Limit::Tpm);
    harness.end(overestimated, spent(1, 50, 50), "model", Ending::Completed);
    harness.spend(&chain, 900, 100).await;
}

async fn a_grant_raises_the_ceiling(harness: &Harness) {
    let by = Grant { iterations: 1, tokens: 7, usd: dollars(0.5) };
    assert_eq!(
        harness.store.grant(&harness.id("run"), by, None).await,
        Ok(GrantOutcome::NoAccount)
    );
    let chain = harness.chain("run", iterations(0));
    assert_eq!(harness.denied_by(&chain).await, (0, Limit::Iterations));

    for _ in 0..2 {
        assert_eq!(harness.store.grant(&harness.id("run"), by, None).await, Ok(GrantOutcome::Made));
    }

    let account = harness.account("run").await;
    assert_eq!((account.granted, account.tripped), (by.plus(by), None));
    harness.spend(&chain, 1, 1).await;
    harness.spend(&chain, 1, 1).await;
    assert_eq!(
        harness.denial(&chain, request(1, 1)).await,
        Denial::new(0, Limit::Iterations, 2, 2)
    );
}

async fn failures_stop_a_workflow(harness: &Harness) {
    let limits = Limits { max_failures: Some(1), ..Limits::default() };
    let (cooling, cooled) = (harness.chain("cooling", limits), harness.chain("cooled", limits));
    for (chain, next_trial) in [(&cooling, in_minutes(10)), (&cooled, Timestamp::default())] {
        let call = harness.begin(chain, request(1, 1)).await;
        harness.end(
            call,
            Spend::default(),
            "",
            Ending::Failed { next_trial, took: Duration::ZERO },
        );
    }
    assert_eq!(harness.denied_by(&cooling).await, (0, Limit::Failures));

    let trial = harness
        .begin(&cooled, ReserveRequest { cooldown: Duration::from_mins(10), ..request(1, 1) })
        .await;
    assert_eq!(harness.denied_by(&cooled).await, (0, Limit::Failures));
    harness.end(trial, spent(1, 1, 1), "model", Ending::Completed);
    harness.spend(&cooled, 1, 1).await;
}

async fn calls_that_fail_together_count_once_in_any_order(harness: &Harness) {
    let (chain, first) = (harness.chain("run", Limits::default()), in_minutes(10).millis());
    let took = Duration::from_millis(50);
    // The last two are a call that began after the first failure, and a clock that was set back.
    for (after_first, failures) in [(0, 1), (49, 1), (-1, 1), (-2000, 1), (50, 2), (-60_000, 3)] {
        let next_trial = Timestamp::from_millis(first.saturating_add_signed(after_first));
        let call = harness.begin(&chain, request(1, 1)).await;
        harness.end(call, Spend::default(), "", Ending::Failed { next_trial, took });
        assert_eq!(harness.account("run").await.failures, failures, "{after_first} ms");
    }
}

async fn the_last_iterations_wind_down(harness: &Harness) {
    let limits = Limits { read_only_from: Some(2), final_answer: true, ..iterations(3) };
    for expected in
        [(ToolAccess::Full, false), (ToolAccess::ReadOnly, false), (ToolAccess::NoTools, true)]
    {
        let reservation =
            harness.begin(&harness.chain("run", limits), request(1, 1)).await.reservation;
        assert_eq!((reservation.tool_access, reservation.follows_wind_down), expected);
    }
}

async fn a_kill_reaches_descendants_only(harness: &Harness) {
    let chain = |workflow| harness.chain(workflow, Limits::default());
    assert_eq!(harness.store.kill(&harness.id("run")).await, Ok(false));
    harness.store.register(&chain("run")).await.unwrap();
    let listener = harness.store.listen();

    assert_eq!(harness.store.kill(&harness.id("run~a")).await, Ok(true));

    with_timeout(
        "the kill is noticed",
        harness.store.wait_for_kill(listener, &harness.id("run~a~b")),
    )
    .await;
    harness.store.grant(&harness.id("run~a"), Grant::default(), None).await.unwrap();
    assert_eq!(harness.denied_by(&chain("run~a~b")).await, (1, Limit::Kill));
    let observed = ReserveRequest { observes: true, ..request(1, 1) };
    assert_eq!(harness.denial(&chain("run~a"), observed).await.limit, Limit::Kill);
    harness.spend(&chain("run~ab"), 1, 1).await;
    harness.spend(&chain("run"), 1, 1).await;
}

async fn a_loop_stops_until_a_grant(harness: &Harness) {
    let chain = harness.chain("run", Limits::default());
    let looping = ReserveRequest { loop_length: Some(2), ..request(1, 1) };
    assert_eq!(harness.denial(&chain, looping).await.limit, Limit::Loop);
    assert_eq!(harness.denied_by(&chain).await, (0, Limit::Loop));

    harness.store.grant(&harness.id("run"), Grant::default(), None).await.unwrap();

    harness.begin(&chain, looping).await;
    harness.begin(&chain, looping).await;
    assert_eq!(harness.denial(&chain, looping).await.limit, Limit::Loop);
}

async fn spend_is_kept_by_model(harness: &Harness) {
    let chain = harness.chain("run~child", Limits::default());
    for model in (0..18).chain([0]) {
        let call = harness.begin(&chain, request(10, 10)).await;
        harness.end(call, spent(1, 3, 4), &format!("m{model}"), Ending::Completed);
    }
    for workflow in ["run", "run~child"] {
        let models = harness.account(workflow).await.by_model;
        assert_eq!(models.len(), 17);
        assert_eq!(models[0], ("m0".into(), spent(2, 6, 8)));
        assert_eq!(models[15], ("m15".into(), spent(1, 3, 4)));
        assert_eq!(models[16], ("*".into(), spent(2, 6, 8)));
    }
}
