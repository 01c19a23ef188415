//! `/services/{name}/...`, in front of scripted tool APIs.

mod config;
mod failures;
mod forwarding;
mod idempotency;
mod mcp;
mod writes;

use serde_json::json;

use crate::harness::{Api, Call, Config, Envelope, Gateway, Provider, Reply};

/// A gateway with the services `prices` and `notify`, which needs it.
struct Services {
    gateway: Gateway,
    prices: Provider,
    notify: Provider,
    model: Provider,
}

impl Services {
    async fn start(settings: &str) -> Self {
        let (prices, notify) = (Provider::replying(done()), Provider::replying(done()));
        let model = Provider::healthy();
        let config = config(&model, &prices, &notify).with(settings);
        Self { gateway: Gateway::start(&config).await, prices, notify, model }
    }

    /// Makes the model calls that turn a workflow from [`two_steps`] read-only.
    async fn wind_down(&self, envelope: &str) {
        for _ in 0..2 {
            self.gateway.send(&Call::new(Api::Chat, envelope)).await.assert_ok();
        }
    }
}

/// Breakers stay closed unless a test asks otherwise, so that a table of failures can share a gateway.
fn config(model: &Provider, prices: &Provider, notify: &Provider) -> Config {
    Config::single(model).with(&format!(
        "breaker = {{ failures = 1000, min_calls = 1000 }}
        retry.budget = 1.0
        services.prices = {{ base_url = '{}', api_key_env = 'PRIMARY_KEY' }}
        services.notify = {{ base_url = '{}', needs = ['prices'] }}",
        prices.base_url(),
        notify.base_url()
    ))
}

fn two_steps(workflow: &str) -> Envelope {
    Envelope::new(workflow).claim("max_iterations", 10).claim("read_only_from", 2)
}

/// `line` is a method and what follows `/services`, such as `GET /prices/fares`.
fn call(line: &str, envelope: &str) -> Call {
    let (method, path) = line.split_once(' ').unwrap();
    Call::get(&format!("/services{path}")).method(method).bearer(envelope)
}

fn done() -> Reply {
    Reply::json(200, &json!({"done": true}))
}

/// Nothing, until the gateway hangs up.
fn silence() -> Reply {
    done().held(&Default::default())
}
