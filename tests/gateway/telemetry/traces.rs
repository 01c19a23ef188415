//! Trace context passes through the gateway, and no collector can hold up a call. What is in the spans is
//! checked in `tests/clients`, with the official protobuf package.

use rustix::process::Signal;

use crate::harness::{
    Api, Authority, Call, Config, Envelope, Gate, Gateway, Home, Pair, Provider, Reply, eventually,
};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

fn accepted() -> Reply {
    Reply::new(200, "application/x-protobuf")
}

fn exporting_to(collector: &Provider) -> String {
    format!("telemetry.otlp_endpoint = '{}'\n", collector.base_url().trim_end_matches("/v1"))
}

fn call() -> Call {
    Call::new(Api::Chat, &Envelope::generous("run"))
}

fn parent(flags: &str) -> String {
    format!("00-{TRACE}-{CALLER}-{flags}")
}

fn under(traceparent: &str, call: Call) -> Call {
    call.header("traceparent", traceparent).header("tracestate", "vendor=1")
}

/// The trace, the parent and the flags of the last request.
fn context(server: &Provider) -> [String; 3] {
    let request = server.last();
    let fields = request.header("traceparent").unwrap().strip_prefix("00-").unwrap().split('-');
    fields.map(String::from).collect::<Vec<_>>().try_into().unwrap()
}

async fn spans(gateway: &Gateway, result: &str) -> f64 {
    gateway.metrics().await.value("spans_total", &[("result", result)])
}

async fn counted(gateway: &Gateway, result: &str, count: f64) {
    let what = format!("{count} spans are {result}");
    eventually(&what, async || spans(gateway, result).await == count).await;
}

#[tokio::test]
async fn by_default_the_context_passes_unchanged_and_none_is_made() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;

    for sent in [&*parent("01"), "malformed"] {
        gateway.send(&under(sent, call())).await.assert_ok();
        assert_eq!(provider.last().header("traceparent"), Some(sent));
        assert_eq!(provider.last().header("tracestate"), Some("vendor=1"));
    }
    gateway.send(&call()).await.assert_ok();
    assert_eq!(provider.last().header("traceparent"), None);
}

#[tokio::test]
async fn each_attempt_is_the_parent_of_its_own_request() {
    let (collector, service) = (Provider::replying(accepted()), Provider::replying(accepted()));
    let hotels = format!("services.hotels.base_url = '{}'", service.base_url());
    let Pair { gateway, primary, fallback } =
        Pair::start(&(exporting_to(&collector) + &hotels)).await;
    primary.once(Reply::error(500));

    for call in [call(), Call::get("/services/hotels/rooms").bearer(&Envelope::generous("run"))] {
        gateway.send(&under(&parent("01"), call)).await.assert_ok();
    }

    let mut parents = vec![CALLER.to_owned()];
    for server in [&primary, &fallback, &service] {
        let [trace, parent, flags] = context(server);
        assert_eq!((&*trace, &*flags), (TRACE, "01"));
        assert_eq!(server.last().header("tracestate"), Some("vendor=1"));
        assert!(!parents.contains(&parent), "{parent} is in {parents:?}");
        parents.push(parent);
    }
    counted(&gateway, "exported", 5.0).await;
}

#[tokio::test]
async fn a_malformed_parent_starts_a_new_trace_without_its_state() {
    let (provider, collector) = (Provider::healthy(), Provider::replying(accepted()));
    let gateway = Gateway::start(&Config::single(&provider).with(&exporting_to(&collector))).await;

    gateway.send(&under(&parent("00-more"), call())).await.assert_ok();

    let [trace, _, flags] = context(&provider);
    assert!(trace != TRACE && flags == "01", "{trace} {flags}");
    assert_eq!(provider.last().header("tracestate"), None);
    counted(&gateway, "exported", 2.0).await;
}

#[tokio::test]
async fn the_callers_choice_to_sample_wins_over_the_ratio() {
    for (ratio, own, callers) in [(0, "00", "01"), (1, "01", "00")] {
        let (provider, collector) = (Provider::healthy(), Provider::replying(accepted()));
        let settings = format!("{}telemetry.sample_ratio = {ratio}", exporting_to(&collector));
        let mut gateway = Gateway::start(&Config::single(&provider).with(&settings)).await;

        let mut requests = Vec::new();
        for (call, flags) in [(call(), own), (under(&parent(callers), call()), callers)] {
            let response = gateway.send(&call).await;
            assert_eq!(context(&provider)[2], flags);
            requests.push((response.header("x-fuseline-request-id").unwrap().to_owned(), flags));
        }
        gateway.signal(Signal::TERM);
        gateway.exited().await;

        let exported = collector.bodies().concat();
        for (id, flags) in requests {
            assert_eq!(exported.contains(&id), flags == "01");
        }
    }
}

#[tokio::test]
async fn an_unauthenticated_caller_is_sampled_by_the_ratio_whatever_it_asks() {
    for ratio in [0, 1] {
        let (provider, collector) = (Provider::healthy(), Provider::replying(accepted()));
        let settings = format!("{}telemetry.sample_ratio = {ratio}", exporting_to(&collector));
        let mut gateway = Gateway::start(&Config::single(&provider).with(&settings)).await;

        for key in ["sk-a-providers-key", "not-an-envelope"] {
            let response = gateway.send(&under(&parent("01"), Call::new(Api::Chat, key))).await;
            assert_eq!(response.status, 401);
        }
        gateway.signal(Signal::TERM);
        gateway.exited().await;

        let exported = collector.bodies().concat();
        for reason in ["envelope_missing", "envelope_invalid"] {
            assert_eq!(exported.contains(reason), ratio == 1, "{reason} at {ratio}");
        }
    }
}

#[tokio::test]
async fn a_silent_collector_holds_up_neither_calls_nor_the_exit() {
    let provider = Provider::healthy();
    let collector = Provider::replying(accepted().held(&Gate::default()));
    let config = Config::single(&provider).with(&exporting_to(&collector));
    let mut gateway = Gateway::start(&config).await;

    // One batch is under way, and 4,096 spans wait.
    let (mut connection, refused) = (gateway.connect().await, Call::anonymous(Api::Chat));
    for _ in 0..4700 {
        connection.send(&refused).await.assert_error(401, "envelope_missing");
    }
    connection.send(&call()).await.assert_ok();
    assert!(spans(&gateway, "dropped").await > 0.0);

    gateway.signal(Signal::TERM);
    assert!(gateway.exited().await.success());
    gateway.logged("the last spans were not exported in time").await;
}

#[tokio::test]
async fn a_temporary_failure_is_retried_and_what_is_lost_is_counted() {
    let (provider, collector) = (Provider::healthy(), Provider::replying(accepted()));
    let gateway = Gateway::start(&Config::single(&provider).with(&exporting_to(&collector))).await;
    let (busy, one_rejected) = (Reply::error(503).header("retry-after", "0"), [10, 2, 8, 1]);
    let rounds = [
        (vec![Reply::hang_up(), busy.clone(), accepted()], "exported", 1.0),
        (vec![Reply::error(400)], "failed", 1.0),
        (vec![busy; 3], "failed", 2.0),
        (vec![accepted().send([one_rejected])], "failed", 3.0),
    ];

    for (replies, result, count) in rounds {
        let calls = collector.calls() + replies.len();
        replies.into_iter().for_each(|reply| collector.once(reply));
        gateway.send(&Call::anonymous(Api::Chat)).await.assert_error(401, "envelope_missing");
        counted(&gateway, result, count).await;
        assert_eq!(collector.calls(), calls);
    }

    gateway.logged("spans are exported again").await;
    assert_eq!(gateway.stderr().matches("spans cannot be exported").count(), 1);
}

#[tokio::test]
async fn a_reload_switches_tracing_on_over_and_off() {
    let (provider, absent) = (Provider::healthy(), Provider::unreachable());
    let authority = Authority::generate();
    let collector = Provider::healthy_over_tls(&authority.issue("127.0.0.1"));
    collector.always(accepted());
    let off = Config::single(&provider);
    let home = Home::new(&off).env("OTLP", "authorization=Basic%20c2VjcmV0==, x-team=a");
    let gateway = Gateway::start_in(home.file("ca.pem", authority.pem())).await;

    gateway.reload(&off.clone().with(&exporting_to(&absent))).await;
    gateway.send(&Call::anonymous(Api::Chat)).await.assert_error(401, "envelope_missing");
    counted(&gateway, "failed", 1.0).await;

    let settings = off.clone().with(&exporting_to(&collector)).with(
        "[telemetry]
        headers = { x-dataset = 'agents' }
        headers_env = 'OTLP'
        ca_file = 'ca.pem'
        service_name = 'edge-gateway'",
    );
    gateway.reload(&settings).await;
    gateway.send(&call()).await.assert_ok();
    counted(&gateway, "exported", 2.0).await;
    let export = collector.last();
    assert_eq!(export.target(), "/v1/traces");
    assert_eq!(
        ["authorization", "x-team", "x-dataset"].map(|name| export.header(name).unwrap()),
        ["Basic c2VjcmV0==", "a", "agents"]
    );
    assert!(export.body.contains("edge-gateway") && !gateway.stderr().contains("c2VjcmV0"));

    for off in [off, settings.with("telemetry.headers_env = 'UNSET'")] {
        gateway.reload(&off).await;
        gateway.send(&call()).await.assert_ok();
        assert_eq!(provider.last().header("traceparent"), None);
    }
    gateway.logged("tracing is disabled: UNSET is not set").await;
}

#[tokio::test]
async fn a_bad_setting_is_turned_down_without_its_secret() {
    let (provider, collector) = (Provider::healthy(), Provider::unreachable());
    let good = Config::single(&provider).with(&exporting_to(&collector));
    let gateway = Gateway::start_in(Home::new(&good).env("OTLP", "Bearer hunter2")).await;

    for (setting, complaint) in [
        ("otlp_endpoint = 'http://me:hunter2@127.0.0.1'", "with no user name"),
        ("headers_env = 'OTLP'", "name=value"),
        ("sample_ratio = 2", "from 0 to 1"),
    ] {
        gateway.reload_broken(good.clone().with(&format!("telemetry.{setting}"))).await;
        gateway.logged(complaint).await;
    }
    assert!(!gateway.stderr().contains("hunter2"));
}
