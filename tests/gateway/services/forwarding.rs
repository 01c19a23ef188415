//! What is forwarded to a service and back, and what is not.

use super::{Services, call, config, done};
use crate::harness::{
    Call, Connection, Envelope, Gate, PRIMARY_KEY, Protocol, Reply, eventually, unix_time,
};

#[tokio::test]
async fn the_services_key_replaces_the_envelope_and_no_iteration_is_taken() {
    let Services { gateway, prices, notify, .. } = &Services::start("").await;
    let envelope = Envelope::generous("run");

    for method in ["GET", "POST", "PUT", "PATCH", "DELETE"] {
        let request = call(&format!("{method} /prices/fares?to=OSL"), &envelope).body("世界");
        let response = gateway.send(&request).await;
        assert_eq!(response.assert_served_by("prices").body, r#"{"done":true}"#);
        let seen = prices.last();
        assert!(seen.head.starts_with(&format!("{method} /v1/fares?to=OSL ")), "{seen:#?}");
        assert_eq!(seen.header("authorization"), Some(&*format!("Bearer {PRIMARY_KEY}")));
        assert_eq!(seen.body, "世界");
    }
    for place in ["x-api-key", "x-goog-api-key"] {
        let request = Call::post("/services/notify").header(place, &envelope);
        gateway.send(&request).await.assert_ok();
        let seen = notify.last();
        assert!(!seen.head.contains(&envelope), "{seen:#?}");
        assert_eq!((seen.target(), seen.header("content-length")), ("/v1", Some("0")));
        assert_eq!(seen.header("authorization"), None);
    }

    assert_eq!(gateway.status(&envelope).await.used.counts(), (0, 0, 0));
    assert!(!gateway.stderr().contains(PRIMARY_KEY));
}

#[tokio::test]
async fn a_call_needs_a_live_envelope_a_known_service_and_a_harmless_method() {
    let Services { gateway, prices, .. } = &Services::start("").await;
    let (live, killed) = (Envelope::generous("run"), Envelope::generous("killed"));
    let expired = Envelope::new("late").claim("exp", unix_time() - 3600).sign();
    gateway.send(&call("GET /notify", &killed)).await.assert_ok();
    gateway.operator().kill("default/killed").await;

    for (request, status, reason) in [
        (Call::get("/services/prices/fares"), 401, "envelope_missing"),
        (call("GET /prices/fares", &format!("{live}x")), 401, "envelope_invalid"),
        (call("GET /prices/fares", &expired), 400, "deadline_passed"),
        (call("GET /prices/fares", &killed), 400, "workflow_killed"),
        (call("GET /pricesx/fares", &live), 404, "not_found"),
        (call("GET /", &live), 404, "not_found"),
        (call("TRACE /prices/fares", &live), 400, "invalid_request"),
        (call("CONNECT /prices/fares", &live), 400, "invalid_request"),
    ] {
        gateway.send(&request).await.assert_error(status, reason);
    }
    assert_eq!(prices.connections(), 0);
}

#[tokio::test]
async fn headers_pass_but_for_those_that_change_who_asks_for_what() {
    let settings = "services.prices = { api_key_header = 'x-token', headers.x-team = 'travel' }";
    let Services { gateway, prices, .. } = &Services::start(settings).await;
    let envelope = Envelope::generous("run");
    let withheld = "cookie proxy-authorization forwarded x-forwarded-for x_forwarded_host \
        x-real-ip x-http-method-override x-method-override x-original-url x-rewrite-url \
        x-fuseline-note x-hop x-token x_token x-team x_team accept-encoding";
    let request = withheld
        .split(' ')
        .fold(call("GET /prices/fares", &envelope), |call, name| call.header(name, "agents-own"))
        .header("connection", "x-hop")
        .header("x-copy", &format!("of {envelope}"))
        .header("if-none-match", "v1");
    prices.once(
        done().header("etag", "v2").header("set-cookie", "a=b").header("x-fuseline-reason", "no"),
    );

    let response = gateway.send(&request).await;

    let seen = prices.last();
    assert!(!seen.head.contains("agents-own") && !seen.head.contains(&envelope), "{seen:#?}");
    assert_eq!(
        ["x-token", "authorization", "x-team", "if-none-match"].map(|name| seen.header(name)),
        [Some(PRIMARY_KEY), None, Some("travel"), Some("v1")]
    );
    assert!(prices.base_url().contains(seen.header("host").unwrap()));
    assert_eq!(
        ["etag", "set-cookie", "x-fuseline-reason"].map(|name| response.header(name)),
        [Some("v2"), None, None]
    );
}

#[tokio::test]
async fn the_base_urls_query_is_kept_and_cannot_be_overridden() {
    let Services { gateway, prices, notify, model } = &Services::start("").await;
    let fixed = format!("services.prices.base_url = '{}/?account=7'", prices.base_url());
    gateway.reload(&config(model, prices, notify).with(&fixed)).await;
    let envelope = Envelope::generous("run");

    for (asked, sent) in [
        ("", "/v1/?account=7"),
        ("/a?q=x%20y&q=z;w", "/v1/a?account=7&q=x%20y&q=z;w"),
        ("/a?account=8&ACCOUNT=8&%61ccount=8&q=1", "/v1/a?account=7&q=1"),
        ("/a?q=1;account=8", "/v1/a?account=7"),
        (&format!("/a?key={envelope}&q=1"), "/v1/a?account=7&q=1"),
    ] {
        gateway.send(&call(&format!("GET /prices{asked}"), &envelope)).await.assert_ok();
        assert_eq!(prices.last().target(), sent);
    }
}

#[tokio::test]
async fn no_spelling_of_a_path_leaves_the_base_url() {
    let Services { gateway, prices, .. } = &Services::start("").await;
    let envelope = Envelope::generous("run");
    let climbs = r"/.. /../x /a/../../x /./x /%2e%2E/x /.%2e/x /..%2fx /%252e%252e/x /..;/x
        /..%20/x /a\..\..\x /a%5c..%5cx /%c0%ae%c0%ae/x /%u002e%u002e/x /%EF%BC%8E%EF%BC%8E/x
        /a%00 /a%0d%0ab //x /%2fx /%%32%65%%32%65/x";

    for protocol in [Protocol::Http1, Protocol::Http2] {
        let send = async |path: &str| {
            let request = call(&format!("GET /prices{path}"), &envelope);
            Connection::plain(gateway.address, protocol).await.send(&request).await
        };
        let calls = prices.calls();
        for path in climbs.split_whitespace() {
            assert_eq!(send(path).await.status, 400, "{path}");
        }
        for path in ["%2f..%2fx", "@x/a", "..", ";/../x"] {
            send(path).await.assert_error(404, "not_found");
        }
        assert_eq!(prices.calls(), calls);
        for path in ["/", "/.well-known/x", "/a..b", "/group%2Fproject", "/a//b", "/a?up=../x"] {
            send(path).await.assert_ok();
            assert_eq!(prices.last().target(), format!("/v1{path}"));
        }
    }
}

#[tokio::test]
async fn a_redirect_is_relayed_and_not_followed() {
    let Services { gateway, prices, notify, .. } = &Services::start("").await;
    for status in [301, 302, 303, 307, 308] {
        prices.once(Reply::new(status, "text/plain").header("location", notify.base_url()));
        let response = gateway.send(&call("GET /prices/a", &Envelope::generous("run"))).await;
        assert_eq!(
            (response.status, response.header("location")),
            (status, Some(notify.base_url()))
        );
    }
    assert_eq!((prices.calls(), notify.connections()), (5, 0));
}

#[tokio::test]
async fn a_head_reply_keeps_the_length_of_the_body_that_it_lacks() {
    let Services { gateway, prices, .. } = &Services::start("").await;
    let head = call("HEAD /prices/a", &Envelope::generous("run"));
    // The mock cannot leave a body out, so its connection is not used again.
    prices.always(done().header("connection", "close"));
    let keyed = head.clone().header("idempotency-key", "1");

    for protocol in [Protocol::Http1, Protocol::Http2] {
        let mut connection = Connection::plain(gateway.address, protocol).await;
        for request in [&head, &keyed] {
            let response = connection.send(request).await;
            assert_eq!(response.assert_ok().header("content-length"), Some("13"));
            assert_eq!(response.body, "");
        }
    }
}

#[tokio::test]
async fn events_are_relayed_as_they_come_and_other_replies_have_a_limit() {
    let Services { gateway, prices, .. } = &Services::start("limits.reply_body = '1KiB'").await;
    let (request, gate) = (call("GET /prices/feed", &Envelope::generous("run")), Gate::default());
    let (first, rest) =
        ("id: 1\r\ndata: 世界\r\n\r\n", ": note\n\ndata: 2\n\n".repeat(100) + "data: 3");
    let begun = Reply::stream().send([first]).split(3).wait(&gate);

    prices.once(begun.clone().stall());
    gateway.open(&request).await.read_until(first).await;
    eventually("the service's stream is closed", async || prices.abandoned() == 1).await;

    prices.once(begun.clone().send([&rest]));
    prices.once(begun.reset());
    let (mut whole, broken) = (gateway.open(&request).await, gateway.open(&request).await);
    whole.read_until(first).await;
    gate.open();
    assert_eq!(whole.finish().await.body, [first, &rest].concat());
    assert!(broken.ends_abruptly().await);
    assert_eq!(prices.calls(), 3);

    prices.once(Reply::new(200, "text/plain").send([&rest]));
    gateway.send(&request).await.assert_error(503, "upstreams_unavailable");
    assert_eq!(prices.calls(), 4);
}

#[tokio::test]
async fn urls_in_a_reply_lose_the_base_urls_query_and_lead_back_through_the_gateway() {
    let Services { gateway, prices, notify, model } = &Services::start("").await;
    let base = prices.base_url();
    let keyed = format!("services.prices.base_url = '{base}?apikey=s/cret'");
    gateway.reload(&config(model, prices, notify).with(&keyed)).await;

    for (sent, seen) in [
        (&*format!("{base}/a/?apikey=s/cret&page=2#top"), "/services/prices/a/?page=2#top"),
        (&base["http:".len()..], "/services/prices"),
        ("/v1/a?apikey=s%2Fcret", "/services/prices/a"),
        ("/v10/a?apikey=s/cret", "/v10/a"),
        ("/v1/../a", "/v1/../a"),
        ("next?page=2&apikey=s/cret", "next?page=2"),
        ("https://other.example/v1/a?apikey=s/cret", "https://other.example/v1/a"),
        (
            "https://other.example/v1/a?apikey=theirs&&b",
            "https://other.example/v1/a?apikey=theirs&&b",
        ),
    ] {
        let links = |url| format!("<{url}>; rel=next, <{url}>; rel=last");
        let reply = Reply::new(307, "text/plain").header("link", &links(sent));
        prices.once(reply.header("location", sent).header("content-location", sent));
        let response = gateway.send(&call("GET /prices/a", &Envelope::generous("run"))).await;
        let found = ["location", "content-location", "link"].map(|name| response.header(name));
        assert_eq!(found, [seen, seen, &links(seen)].map(Some));
    }
}
