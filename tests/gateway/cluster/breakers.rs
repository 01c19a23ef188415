//! What one node learns of an upstream, the others act on.

use rustix::process::Signal;

use super::{CLOSED, HALF_OPEN, OPEN, Site, all_reach, breaker, chat, spread};
use crate::harness::{Answer, Api, Envelope, Gate, Reply, eventually};

const STAYS_OPEN: &str = "breaker = { failures = 1, cooldown = '1h' }";
const COOLS_DOWN: &str = "breaker = { failures = 1, cooldown = '1s' }";

#[tokio::test]
async fn an_opening_stops_every_node_and_one_that_starts_later() {
    let Some(site) = Site::new(STAYS_OPEN) else { return };
    let mut nodes = Vec::from(site.nodes::<3>().await);
    let envelope = Envelope::ample("run");

    site.trip(&nodes[0], &envelope).await;
    all_reach(&nodes, OPEN).await;
    nodes.push(site.node().await);

    for response in spread(&nodes, 10, &chat(&envelope)).join_all().await {
        response.assert_served_by("fallback");
    }
    assert_eq!(site.primary.calls(), 1);
}

#[tokio::test]
async fn after_the_cooldown_three_nodes_send_one_probe_and_all_follow_its_result() {
    let Some(site) = Site::new(COOLS_DOWN) else { return };
    let nodes = site.nodes::<3>().await;
    let envelope = Envelope::ample("run");
    site.trip(&nodes[0], &envelope).await;

    for (calls_by_then, reply, server) in
        [(2, Reply::error(500), "fallback"), (3, Answer::new(Api::Chat).reply(false), "primary")]
    {
        // A node that is still half open from the last round has not yet heard of its failure.
        for node in &nodes {
            let openings = || node.stderr().matches("breaker changed state").count();
            eventually("the opening is known", async || openings() >= calls_by_then - 1).await;
        }
        all_reach(&nodes, HALF_OPEN).await;
        let gate = Gate::default();
        site.primary.always(reply.held(&gate));

        let mut calls = spread(&nodes, 10, &chat(&envelope));
        for _ in 0..29 {
            calls.join_next().await.unwrap().unwrap().assert_served_by("fallback");
        }
        gate.open();

        calls.join_all().await[0].assert_served_by(server);
        assert_eq!(site.primary.calls(), calls_by_then);
    }
    all_reach(&nodes, CLOSED).await;
}

#[tokio::test]
async fn a_probe_that_proves_nothing_or_dies_with_its_node_is_taken_over() {
    let Some(site) = Site::new(&format!("{COOLS_DOWN}\nstore.lease = '2s'")) else { return };
    let nodes @ [first, second, third] = &site.nodes().await;
    let envelope = Envelope::ample("run");
    let call = chat(&envelope);
    site.trip(first, &envelope).await;
    all_reach(nodes, HALF_OPEN).await;

    site.primary.once(Reply::error(400));
    assert_eq!(first.send(&call).await.status, 400);
    site.primary.once(Reply::stream().stall());
    let mut hung = Vec::new();
    eventually("the second node probes", async || {
        let (mut connection, call) = (second.connect().await, call.clone());
        let sent = tokio::spawn(async move { connection.send(&call).await });
        eventually("it is routed", async || sent.is_finished() || site.primary.calls() == 3).await;
        hung.push(sent);
        site.primary.calls() == 3
    })
    .await;
    third.send(&call).await.assert_served_by("fallback");
    second.signal(Signal::KILL);
    hung.iter().for_each(tokio::task::JoinHandle::abort);

    let probes = async || third.send(&call).await.header("x-fuseline-upstream") == Some("primary");
    eventually("the third node probes", probes).await;
    eventually("the first node hears", async || breaker(first).await == CLOSED).await;
}

#[tokio::test]
async fn a_breaker_opens_probes_and_closes_with_redis_gone() {
    let settings = format!("{COOLS_DOWN}\nstore.on_outage = 'allow'");
    let Some(mut site) = Site::new(&settings) else { return };
    let nodes @ [node] = &site.nodes().await;
    let envelope = Envelope::ample("run");
    site.redis.stop();

    site.trip(node, &envelope).await;
    all_reach(nodes, HALF_OPEN).await;

    node.send(&chat(&envelope)).await.assert_served_by("primary");
    assert_eq!(breaker(node).await, CLOSED);
}

#[tokio::test]
async fn an_upstreams_rpm_is_shared() {
    let settings = format!("{STAYS_OPEN}\nupstreams.primary.rpm = 2");
    let Some(site) = Site::new(&settings) else { return };
    let nodes @ [one, other] = &site.nodes().await;
    let envelope = Envelope::ample("run");
    let routed = "routes.sibling.targets = [{ upstream = 'primary' }, { upstream = 'fallback' }]";
    other.reload(&site.config.clone().with(routed)).await;
    let sibling = chat(&envelope).model("sibling");

    one.send(&sibling).await.assert_served_by("primary");
    // News arrives in order, so a node that has heard of this opening has heard of both calls.
    site.trip(one, &envelope).await;
    all_reach(nodes, OPEN).await;

    other.send(&sibling).await.assert_served_by("fallback");
    assert_eq!(site.primary.calls(), 2);
}
