//! What one node learns of an upstream, the others act on.

use rustix::process::Signal;

use super::{CLOSED, Cluster, HALF_OPEN, OPEN, all_reach, breaker, chat, spread};
use crate::harness::{Answer, Api, Envelope, Gate, Reply, eventually};

const STAYS_OPEN: &str = "breaker = { failures = 1, cooldown = '1h' }";
const COOLS_DOWN: &str = "breaker = { failures = 1, cooldown = '1s' }";

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_open_breaker_stops_every_node_and_one_that_starts_later() {
    let cluster = Cluster::new(STAYS_OPEN);
    let mut nodes = Vec::from(cluster.nodes::<3>().await);
    let envelope = Envelope::generous("run");

    cluster.trip(&nodes[0], &envelope).await;
    all_reach(&nodes, OPEN).await;
    nodes.push(cluster.node().await);

    for response in spread(&nodes, 10, &chat(&envelope)).join_all().await {
        response.assert_served_by("fallback");
    }
    assert_eq!(cluster.primary.calls(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn after_the_cooldown_three_nodes_send_one_probe_and_all_follow_its_result() {
    let cluster = Cluster::new(COOLS_DOWN);
    let nodes = cluster.nodes::<3>().await;
    let envelope = Envelope::generous("run");
    cluster.trip(&nodes[0], &envelope).await;

    for (calls_by_then, reply, server) in
        [(2, Reply::error(500), "fallback"), (3, Answer::new(Api::Chat).reply(false), "primary")]
    {
        // A node that is still half open from the last round has not yet learned of its failure.
        for node in &nodes {
            let openings = || node.stderr().matches("breaker changed state").count();
            eventually("the opening is known", async || openings() >= calls_by_then - 1).await;
        }
        all_reach(&nodes, HALF_OPEN).await;
        let gate = Gate::default();
        cluster.primary.always(reply.held(&gate));

        let mut calls = spread(&nodes, 10, &chat(&envelope));
        for _ in 0..29 {
            calls.join_next().await.unwrap().unwrap().assert_served_by("fallback");
        }
        gate.open();

        calls.join_all().await[0].assert_served_by(server);
        assert_eq!(cluster.primary.calls(), calls_by_then);
    }
    all_reach(&nodes, CLOSED).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_probe_that_proves_nothing_or_dies_with_its_node_is_taken_over() {
    let cluster = Cluster::new(&format!("{COOLS_DOWN}\nstore.lease = '2s'"));
    let nodes @ [first, second, third] = &cluster.nodes().await;
    let envelope = Envelope::generous("run");
    let call = chat(&envelope);
    cluster.trip(first, &envelope).await;
    all_reach(nodes, HALF_OPEN).await;

    cluster.primary.once(Reply::error(400));
    assert_eq!(first.send(&call).await.status, 400);
    cluster.primary.once(Reply::stream().stall());
    let mut hung = Vec::new();
    eventually("the second node probes", async || {
        let (mut connection, call) = (second.connect().await, call.clone());
        let sent = tokio::spawn(async move { connection.send(&call).await });
        eventually("it is routed", async || sent.is_finished() || cluster.primary.calls() == 3)
            .await;
        hung.push(sent);
        cluster.primary.calls() == 3
    })
    .await;
    third.send(&call).await.assert_served_by("fallback");
    second.signal(Signal::KILL);
    hung.iter().for_each(tokio::task::JoinHandle::abort);

    let probes = async || third.send(&call).await.header("x-fuseline-upstream") == Some("primary");
    eventually("the third node probes", probes).await;
    eventually("the first node closes its breaker", async || breaker(first).await == CLOSED).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_breaker_opens_probes_and_closes_with_redis_gone() {
    let settings = format!("{COOLS_DOWN}\nstore.on_outage = 'allow'");
    let mut cluster = Cluster::new(&settings);
    let nodes @ [node] = &cluster.nodes().await;
    let envelope = Envelope::generous("run");
    cluster.redis.stop();

    cluster.trip(node, &envelope).await;
    all_reach(nodes, HALF_OPEN).await;

    node.send(&chat(&envelope)).await.assert_served_by("primary");
    assert_eq!(breaker(node).await, CLOSED);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_upstreams_rpm_is_shared() {
    let settings = format!("{STAYS_OPEN}\nupstreams.primary.rpm = 2");
    let cluster = Cluster::new(&settings);
    let nodes @ [one, other] = &cluster.nodes().await;
    let envelope = Envelope::generous("run");
    let routed = "routes.sibling.targets = [{ upstream = 'primary' }, { upstream = 'fallback' }]";
    other.reload(&cluster.config.clone().with(routed)).await;
    let sibling = chat(&envelope).model("sibling");

    one.send(&sibling).await.assert_served_by("primary");
    // Peer messages arrive in order, so a node that sees this breaker open has counted both calls.
    cluster.trip(one, &envelope).await;
    all_reach(nodes, OPEN).await;

    other.send(&sibling).await.assert_served_by("fallback");
    assert_eq!(cluster.primary.calls(), 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_nodes_stale_key_or_broken_connection_opens_no_breaker_elsewhere() {
    for trouble in [Reply::error(401), Reply::hang_up()] {
        let cluster = Cluster::new(STAYS_OPEN);
        let [troubled, good] = &cluster.nodes().await;
        let envelope = Envelope::generous("run");
        cluster.primary.once(trouble);
        troubled.send(&chat(&envelope)).await.assert_served_by("fallback");
        assert_eq!(breaker(troubled).await, OPEN);

        // Peer messages arrive in order, so a node that has seen these would have seen an opening.
        for _ in 0..2 {
            let before = good.stderr().matches("were reset").count();
            troubled.operator().post("/upstreams/fallback/reset", "").await.assert_ok();
            eventually("the reset arrives", async || {
                good.stderr().matches("were reset").count() > before
            })
            .await;
        }
        good.send(&chat(&envelope)).await.assert_served_by("primary");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_opening_spares_a_node_that_has_just_succeeded_and_a_reset_reaches_every_node() {
    let cluster = Cluster::new(STAYS_OPEN);
    let nodes @ [failing, busy, idle] = &cluster.nodes().await;
    let envelope = Envelope::generous("run");
    busy.send(&chat(&envelope)).await.assert_served_by("primary");

    cluster.trip(failing, &envelope).await;
    all_reach(std::slice::from_ref(idle), OPEN).await;
    idle.operator().post("/upstreams/fallback/reset", "").await.assert_ok();
    busy.logged("were reset").await;
    busy.send(&chat(&envelope)).await.assert_served_by("primary");

    busy.operator().post("/upstreams/primary/reset", "").await.assert_ok();
    all_reach(nodes, CLOSED).await;
}
