//! `fuseline backup` and `fuseline restore`.

mod files;
mod recovery;
mod round_trips;

use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{
    Api, Call, Config, Envelope, Finished, Gateway, Home, Provider, Redis, Reply, eventually,
};

/// What the gateways of one test have in common, whichever store they use.
struct Site {
    model: Provider,
    service: Provider,
    config: Config,
    folder: TempDir,
}

impl Site {
    /// A token of output costs a tenth of a cent, and input is free.
    fn new() -> Self {
        let model = Provider::healthy();
        let service = Provider::replying(Reply::json(200, &json!({"done": true})));
        let config = Config::single(&model).with(&format!(
            "prices.'*' = {{ input = 0, output = 1000 }}
            tenants.acme = {{ max_usd = 1000, period = 'month' }}
            breaker = {{ failures = 1000, min_calls = 1000 }}
            services.hotels.base_url = '{0}'
            services.notify = {{ base_url = '{0}', needs = ['hotels'] }}",
            service.base_url()
        ));
        Self { model, service, config, folder: TempDir::new().unwrap() }
    }

    /// A new machine, with a state folder or with this Redis.
    fn home(&self, redis: Option<&Redis>) -> Home {
        let Some(redis) = redis else { return Home::new(&self.config) };
        Home::new(self.config.clone().with("store.redis_url_env = 'REDIS_URL'"))
            .env("REDIS_URL", &redis.url())
    }

    async fn start(&self, redis: Option<&Redis>) -> Gateway {
        Gateway::start_in(self.home(redis)).await
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("backup")
    }

    async fn back_up(&self, gateway: &Gateway) -> Finished {
        gateway.operator().run(&format!("backup {}", self.file().display())).await
    }

    async fn restore(&self, home: &Home, flags: &[&str]) -> Finished {
        home.run(&[&["restore", self.file().to_str().unwrap()], flags].concat()).await
    }

    async fn restored(&self, redis: Option<&Redis>) -> Gateway {
        let home = self.home(redis);
        let restore = self.restore(&home, &[]).await;
        assert!(!restore.stderr.contains("ERROR"), "{}", restore.stderr);
        restore.success();
        Gateway::start_in(home).await
    }
}

fn chat(workflow: &str) -> Call {
    Call::new(Api::Chat, &Envelope::generous(workflow))
}

fn booking(key: &str) -> Call {
    Call::post("/services/hotels/book")
        .bearer(&Envelope::generous("booker"))
        .header("idempotency-key", key)
}

/// Makes calls, and waits until they are settled.
async fn spend(gateway: &Gateway, workflow: &str, calls: usize) {
    for _ in 0..calls {
        gateway.send(&chat(workflow)).await.assert_ok();
    }
    let held = async || gateway.status(&Envelope::generous(workflow)).await.held.iterations;
    eventually("nothing is held", async || held().await == 0).await;
}

/// Without their rates, which fall as time passes.
async fn statuses(gateway: &Gateway, query: &str) -> Vec<Value> {
    let path = format!("/workflows?limit=1000&{query}");
    let mut statuses = gateway.operator().pages(&path, "workflows").await.concat();
    statuses.iter_mut().for_each(|status| drop(status["usd_per_minute"].take()));
    statuses
}

/// Each workflow as "name state iterations".
async fn summary(gateway: &Gateway) -> Vec<String> {
    let line = |it: &Value| {
        let [name, state] = ["workflow", "state"].map(|key| it[key].as_str().unwrap());
        format!("{name} {state} {}", it["used"]["iterations"])
    };
    statuses(gateway, "").await.iter().map(line).collect()
}
