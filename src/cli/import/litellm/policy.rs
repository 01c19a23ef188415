//! Retries, timeouts, cooldowns and Redis. No I/O and no clock.

use std::time::Duration;

use super::setting::{Layers, Secret, Setting};
use crate::cli::import::output::{Keys, Table};

pub struct Policy {
    pub tables: Vec<Table>,
    stream_timeout: Option<Duration>,
    max_concurrent: Option<u32>,
    /// Whether LiteLLM holds deployments to their `rpm` and `tpm`.
    enforces_rates: bool,
}

/// What one deployment sets for itself.
pub struct Limits {
    /// Keys for its upstream.
    pub keys: Keys,
    pub rpm: Option<u32>,
    pub tpm: Option<u32>,
}

impl Policy {
    pub fn read(settings: &mut Layers<'_>) -> Self {
        let timeout = settings.take_any(&["request_timeout", "timeout"]).and_then(Setting::seconds);
        let stream_timeout = settings.take("stream_timeout").and_then(Setting::seconds);
        let names = ["unstreamed", "headers", "first_content", "total"];
        let mut tables = vec![
            Table::new("retry", "`wait` applies when no target can answer.", retry(settings)),
            Table::new("timeouts", "", timeouts(names, timeout, stream_timeout)),
            Table::new(
                "breaker",
                "This does the job of cooldowns.",
                breaker(["failures", "cooldown"], settings),
            ),
        ];
        tables.retain(|table| !table.keys.is_empty());
        tables.extend(redis_variable(settings).into_iter().flat_map(cluster));
        Self {
            tables,
            stream_timeout,
            max_concurrent: settings.take("default_max_parallel_requests").and_then(Setting::count),
            enforces_rates: strategy(settings),
        }
    }

    pub fn limits(&self, params: &mut Layers<'_>) -> Limits {
        let [rpm, tpm] = ["rpm", "tpm"].map(|key| {
            let remark = "It is a hard limit here. With these settings, LiteLLM let calls pass it.";
            let setting = params.take(key)?;
            if self.enforces_rates { setting } else { setting.differs(remark) }.count()
        });
        let mut keys = Keys::default();
        keys.set("rpm", rpm);
        keys.set("tpm", tpm);
        let max_concurrent = params.take("max_parallel_requests").and_then(Setting::count);
        keys.set("max_concurrent", max_concurrent.or(self.max_concurrent));

        let timeout = params.take_any(&["timeout", "request_timeout"]).and_then(Setting::seconds);
        let stream_timeout = params.take("stream_timeout").and_then(Setting::seconds);
        let stream_timeout = stream_timeout.or(timeout.and(self.stream_timeout));
        let names =
            ["timeouts.unstreamed", "timeouts.headers", "timeouts.first_content", "timeouts.total"];
        keys.append(&timeouts(names, timeout, stream_timeout));
        keys.append(&breaker(["breaker.failures", "breaker.cooldown"], params));
        Limits { keys, rpm, tpm }
    }
}

fn retry(settings: &mut Layers<'_>) -> Keys {
    let mut keys = Keys::default();
    let retries = settings.take("num_retries").and_then(|setting| {
        let (path, context) = (setting.path.clone(), setting.context);
        let retries = setting.number()? as u32;
        if retries > 0 {
            let remark = "Retries are made on a route's last target. Earlier ones get one at most. \
                          Then the call waits up to 2 minutes for a recovery: see [retry] wait.";
            context.report().changed(&path, remark);
        }
        Some(retries)
    });
    keys.set("retries", retries);
    // Setting `retries` alone turns waiting off, which only someone who wants no retries would wish.
    keys.set("wait", retries.map(|retries| if retries == 0 { "0s" } else { "2m" }));
    keys.set_duration("base_delay", settings.take("retry_after").and_then(Setting::seconds));
    keys
}

fn timeouts(
    [unstreamed, headers, first_content, total]: [&'static str; 4],
    timeout: Option<Duration>,
    stream_timeout: Option<Duration>,
) -> Keys {
    const DEFAULT_TOTAL: Duration = Duration::from_mins(30);
    let mut keys = Keys::default();
    keys.set_duration(unstreamed, timeout);
    keys.set_duration(headers, stream_timeout.or(timeout));
    keys.set_duration(first_content, stream_timeout.or(timeout));
    // The call must outlast one attempt, or no fallback could follow a timeout.
    let needed = timeout.max(stream_timeout).map(|longest| longest * 2);
    keys.set_duration(total, needed.filter(|it| *it > DEFAULT_TOTAL));
    keys
}

fn breaker([failures, cooldown]: [&'static str; 2], settings: &mut Layers<'_>) -> Keys {
    let mut keys = Keys::default();
    // LiteLLM acts on the failure after the last allowed one.
    let allowed = settings.take("allowed_fails").and_then(Setting::number);
    keys.set(failures, allowed.map(|allowed| (allowed as u32).saturating_add(1)));
    keys.set_duration(cooldown, settings.take("cooldown_time").and_then(Setting::seconds));
    keys
}

/// Only the router's Redis is for shared state. The one in `cache_params` is for cached responses.
fn redis_variable(settings: &mut Layers<'_>) -> Option<String> {
    let (url, host) = (settings.take("redis_url"), settings.take("redis_host"));
    let context = url.as_ref().or(host.as_ref())?.context;
    let others = ["redis_port", "redis_password", "redis_db"].map(|key| settings.take(key));
    let mut variable = None;
    for setting in [url, host].into_iter().chain(others).flatten() {
        let path = setting.path.clone();
        match setting.secret() {
            Secret::Variable(name) if path.ends_with("redis_url") => variable = Some(name),
            _ if variable.is_some() => context.report().left_out(&path, "`redis_url` is used."),
            _ => context.report().task(&path, "Set REDIS_URL to redis://:PASSWORD@HOST:PORT/DB."),
        }
    }
    Some(variable.unwrap_or_else(|| "REDIS_URL".to_owned()))
}

/// Replicas that share a store must also share their secrets.
fn cluster(redis_variable: String) -> [Table; 3] {
    let [mut store, mut admin, mut key] = <[Keys; 3]>::default();
    store.set("redis_url_env", redis_variable);
    admin.set("token_env", "FUSELINE_ADMIN_TOKEN");
    key.set("kid", "k1");
    key.set("alg", "HS256");
    key.set("secret_env", "FUSELINE_SECRET");
    [
        Table::new(
            "store",
            "For replicas. A single gateway needs none of the tables below.",
            store,
        ),
        Table::new("admin", "Use the same token on every replica.", admin),
        Table::new(
            "[envelope.keys]",
            "The same goes for this secret, from `fuseline keygen`.",
            key,
        ),
    ]
}

/// Returns whether the strategy enforces rate limits.
fn strategy(settings: &mut Layers<'_>) -> bool {
    let mut enforces = settings.take("enable_pre_call_checks").is_some_and(Setting::flag);
    for check in settings.take("optional_pre_call_checks").into_iter().flat_map(Setting::items) {
        if check.peek() == "enforce_model_rate_limits" {
            enforces = true;
            check.discard();
        }
    }
    if let Some(strategy) = settings.take("routing_strategy") {
        enforces |= strategy.peek().as_str().is_some_and(|it| it.starts_with("usage-based"));
        match strategy.peek() == "simple-shuffle" {
            true => strategy.discard(),
            false => {
                strategy.leave_out("Load is shared by weight, among the targets that have room.")
            }
        }
    }
    enforces
}
