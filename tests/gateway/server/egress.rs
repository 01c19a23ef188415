//! How calls reach a provider: through the environment's proxy, and on connections of their own.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::{
    Answer, Api, Authority, Call, Config, Envelope, Gateway, Home, Provider, Reply,
};

const CREDENTIALS: &str = "agent:p%40ss";
const AUTHORIZATION: &str = "Basic YWdlbnQ6cEBzcw==";

fn call() -> Call {
    Call::new(Api::Chat, &Envelope::generous("run"))
}

fn address(provider: &Provider) -> &str {
    provider.base_url().split('/').nth(2).unwrap()
}

fn over_tls() -> (Provider, Home) {
    let authority = Authority::generate();
    let provider = Provider::healthy_over_tls(&authority.issue("127.0.0.1"));
    let config = Config::single(&provider).with("upstreams.primary.ca_file = 'ca.pem'");
    (provider, Home::new(config).file("ca.pem", authority.pem()))
}

/// A CONNECT proxy that leads only to `provider`. Returns its address and the heads it has read.
async fn tunnel_to(provider: &Provider) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (own, target) = (listener.local_addr().unwrap(), address(provider).to_owned());
    let heads = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&heads);
    tokio::spawn(async move {
        loop {
            let mut client = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await.unwrap() > 0 {}
            seen.lock().push(head.clone());
            if !head.contains(AUTHORIZATION) {
                client.write_all(b"HTTP/1.1 407 Who are you\r\n\r\n").await.unwrap();
                continue;
            }
            let mut server = TcpStream::connect(&target).await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    (own.to_string(), heads)
}

#[tokio::test]
async fn https_proxy_is_tunnelled_through_with_its_credentials() {
    let (provider, home) = over_tls();
    let (proxy, heads) = tunnel_to(&provider).await;
    let home = home.env("HTTPS_PROXY", &format!("http://{CREDENTIALS}@{proxy}"));

    Gateway::start_in(home).await.send(&call().streamed()).await.assert_ok();

    assert!(heads.lock()[0].starts_with(&format!("CONNECT {} ", address(&provider))));
    assert_eq!(provider.last().header("proxy-authorization"), None);
}

#[tokio::test]
async fn a_proxy_that_refuses_is_not_bypassed_and_its_password_is_not_shown() {
    let (provider, home) = over_tls();
    let (proxy, _) = tunnel_to(&provider).await;
    let home = home.env("HTTPS_PROXY", &format!("http://agent:private-word@{proxy}"));
    let gateway = Gateway::start_in(home.env("FUSELINE_LOG", "trace")).await;

    let message = gateway.send(&call()).await.assert_error(503, "upstreams_unavailable");

    gateway.logged("upstreams_unavailable").await;
    assert!(message.contains("proxy"), "{message}");
    assert!(!(message + &gateway.stderr()).contains("private-word"));
    assert_eq!(provider.connections(), 0);
}

#[tokio::test]
async fn http_proxy_gets_whole_urls_but_none_on_loopback() {
    let provider = Provider::healthy();
    let proxy = Provider::replying(Answer::new(Api::Chat).reply(false));
    let url = format!("http://{CREDENTIALS}@{}", address(&proxy));
    let local = Config::single(&provider);
    let remote = local.clone().with("upstreams.primary.base_url = 'http://provider.invalid/v1'");

    for (config, calls) in [(remote, (1, 0)), (local, (1, 1))] {
        let home = Home::new(config).env("HTTP_PROXY", &url);
        Gateway::start_in(home).await.send(&call()).await.assert_ok();
        assert_eq!((proxy.calls(), provider.calls()), calls);
    }
    assert_eq!(proxy.last().target(), "http://provider.invalid/v1/chat/completions");
    assert_eq!(proxy.last().header("proxy-authorization"), Some(AUTHORIZATION));
    assert_eq!(provider.last().header("proxy-authorization"), None);
}

#[tokio::test]
async fn no_proxy_exempts_the_hosts_that_it_names() {
    for (exempt, tunnels) in [("10.0.0.0/8", 1), ("localhost, 127.0.0.1", 0)] {
        let (provider, home) = over_tls();
        let (proxy, heads) = tunnel_to(&provider).await;
        let home = home.env("HTTPS_PROXY", &format!("http://{CREDENTIALS}@{proxy}"));
        Gateway::start_in(home.env("NO_PROXY", exempt)).await.send(&call()).await.assert_ok();
        assert_eq!(heads.lock().len(), tunnels);
    }
}

#[tokio::test]
async fn a_provider_that_offers_http2_gets_a_connection_for_each_stream() {
    let (provider, home) = over_tls();
    let begun = Answer::new(Api::Chat).events().through_first_content();
    provider.always(Reply::stream().send(begun).stall());
    let gateway = Gateway::start_in(home).await;

    let mut streams = Vec::new();
    for _ in 0..10 {
        let mut stream = gateway.open(&call().streamed()).await;
        stream.read_until("Hello").await;
        streams.push(stream);
    }
    assert_eq!((provider.connections(), provider.abandoned()), (10, 0));
}

#[tokio::test]
async fn a_request_that_a_pooled_connection_may_have_carried_counts_as_an_attempt() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;
    gateway.send(&call()).await.assert_ok();

    provider.once(Reply::hang_up());
    let response = gateway.send(&call()).await;

    assert_eq!(response.assert_ok().header("x-fuseline-attempts"), Some("2"));
    assert_eq!(provider.calls(), 3);
}
