//! A store that is set up wrongly is pointed at, and its password never is.

use super::{Cluster, chat};
use crate::harness::{Config, Envelope, Home, Provider};

const PASSWORD: &str = "the-password-of-redis";

#[tokio::test]
async fn a_store_that_cannot_be_shared_is_a_config_error() {
    let nowhere = Provider::unreachable();
    let address = nowhere.base_url().trim_start_matches("http://").trim_end_matches("/v1");
    let config = Config::single(&nowhere).with("store.redis_url_env = 'REDIS_URL'");
    let url = format!("redis://:{PASSWORD}@{address}");
    let home = |url: &str| Home::new(&config).env("REDIS_URL", url);
    let with = |settings: &str| Home::new(config.clone().with(settings)).env("REDIS_URL", &url);

    for (home, cause) in [
        (Home::new(&config), "REDIS_URL"),
        (with("envelope.keys = []"), "envelope.keys"),
        (with(&format!("store.redis_url_env = '{url}'")), "variable"),
        (with(&format!("store.redis_url = '{url}'")), "redis_url"),
        (home(&url.replace("redis://", "http://")), "redis://"),
        (home(&format!("{url}/no-database")), "redis://"),
        (home(&url.replace("redis://", "redis+sentinel://")), "master"),
    ] {
        for command in ["check", "serve"] {
            let finished = home.run(&[command]).await;
            let error = finished.failure();
            assert!(error.contains("gateway.toml:") && error.contains(cause), "{cause}: {error}");
            assert!(!format!("{finished:?}").contains(PASSWORD), "{finished:#?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wrong_password_is_an_outage_and_is_never_printed() {
    let cluster = Cluster::new("");
    cluster.redis.query::<()>(&format!("CONFIG SET requirepass {PASSWORD}"));
    let login = |password| cluster.redis.url().replace("://", &format!("://:{password}@"));
    let right = cluster.node_through(&login(PASSWORD.to_owned())).await;
    let wrong = cluster.node_through(&login(format!("not-{PASSWORD}"))).await;
    let call = chat(&Envelope::generous("run"));

    right.send(&call).await.assert_ok();
    let message = wrong.send(&call).await.assert_error(503, "store_unavailable");

    wrong.logged("Redis is unavailable").await;
    for text in [message, right.stdout(), right.stderr(), wrong.stdout(), wrong.stderr()] {
        assert!(!text.contains(PASSWORD), "{text}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_policy_that_could_evict_accounts_is_warned_of() {
    let cluster = Cluster::new("");
    assert!(!cluster.node().await.stderr().contains("eviction"));

    cluster.redis.query::<()>("CONFIG SET maxmemory-policy volatile-lru");

    let log = cluster.node().await.stderr();
    assert!(log.contains("volatile-lru") && log.contains("noeviction"), "{log}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_policy_that_cannot_be_read_is_warned_of() {
    let cluster = Cluster::new("");
    cluster.redis.query::<()>("ACL SETUSER default -info");

    let node = cluster.node().await;

    node.logged("Redis refuses INFO").await;
    node.send(&chat(&Envelope::generous("run"))).await.assert_ok();
}
