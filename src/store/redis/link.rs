//! The connection to Redis: made when it is needed, and given up at the first doubt.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, FromRedisValue,
    IntoConnectionInfo as _, RedisError, RedisResult, ScriptInvocation, TlsCertificates,
};
use tokio::sync::{Mutex, Notify};

use super::codec::SETTLE;
use super::target::{Layout, Target};
use crate::clock;
use crate::store::StoreError;

pub(super) struct Link {
    target: Target,
    current: ArcSwapOption<Connection>,
    /// Held while connecting, so that one attempt serves everyone.
    connecting: Mutex<()>,
    /// While this is set, calls fail at once and only [`Link::probe`] tries.
    is_down: AtomicBool,
    restoration: Notify,
    failures: AtomicU64,
}

enum Connection {
    Single(MultiplexedConnection, ConnectionAddr),
    Cluster(ClusterConnection),
}

impl Link {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            current: None.into(),
            connecting: Mutex::default(),
            is_down: false.into(),
            restoration: Notify::new(),
            failures: 0.into(),
        }
    }

    pub fn is_up(&self) -> bool {
        !self.is_down.load(Ordering::Relaxed)
    }

    /// How many tries have failed. If it is the same after a script as before, that script was sent once.
    pub fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    /// The script may run twice, or run although this fails.
    pub async fn run<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, StoreError> {
        if self.is_up() { self.probe(script).await } else { Err(StoreError::Unavailable) }
    }

    /// Like [`Self::run`], but it tries even during an outage.
    pub async fn probe<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, StoreError> {
        let error = match self.try_once(script).await {
            Ok(reply) => return Ok(reply),
            Err(_) => match self.try_once(script).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            },
        };
        if !self.is_down.swap(true, Ordering::Relaxed) {
            tracing::error!(%error, "Redis is unavailable");
        }
        Err(StoreError::Unavailable)
    }

    /// Lets calls through again.
    pub fn restore(&self) {
        if self.is_down.swap(false, Ordering::Relaxed) {
            tracing::info!("Redis is available again");
            self.restoration.notify_waiters();
        }
    }

    pub async fn restored(&self) {
        let restoration = self.restoration.notified();
        if !self.is_up() {
            restoration.await;
        }
    }

    /// An old master takes writes until Sentinel reaches it, and then throws them away.
    pub async fn follow_sentinel(&self) {
        let current = self.current.load_full();
        if let Some(Connection::Single(_, address)) = current.as_deref()
            && let Some(Ok(Some(master))) =
                clock::before(clock::now() + PATIENCE, self.master()).await
            && master.addr() != address
        {
            tracing::warn!(master = %master.addr(), "Sentinel names a new master");
            self.current.compare_and_swap(&current, None);
        }
    }

    async fn try_once<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> RedisResult<T> {
        let mut used = None;
        let exchange = async {
            match &**used.insert(self.connection().await?) {
                Connection::Single(connection, _) => {
                    script.invoke_async(&mut connection.clone()).await
                }
                Connection::Cluster(connection) => {
                    script.invoke_async(&mut connection.clone()).await
                }
            }
        };
        let reply = clock::before(clock::now() + PATIENCE, exchange)
            .await
            .unwrap_or_else(|| Err(failure("it did not answer in time")));
        if reply.is_err() && used.is_some() {
            self.failures.fetch_add(1, Ordering::Relaxed);
            self.current.compare_and_swap(&used, None);
        }
        reply
    }

    async fn connection(&self) -> RedisResult<Arc<Connection>> {
        if let Some(connection) = self.current.load_full() {
            return Ok(connection);
        }
        let _alone = self.connecting.lock().await;
        if let Some(connection) = self.current.load_full() {
            return Ok(connection);
        }
        let connection = Arc::new(Box::pin(self.connect()).await?);
        self.current.store(Some(Arc::clone(&connection)));
        Ok(connection)
    }

    async fn connect(&self) -> RedisResult<Connection> {
        let server = match self.master().await? {
            Some(master) => master,
            None => self.shuffled_seeds().pop().ok_or(failure("its URL names no server"))?,
        };
        let address = server.addr().clone();
        let mut connection = self.open(server).await?;
        // An ACL may forbid the question. That leaves one server, which is the usual case.
        let facts: String =
            redis::cmd("INFO").query_async(&mut connection).await.unwrap_or_default();
        let fact =
            |name: &str| facts.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        if let Some(policy) = fact("maxmemory_policy:").filter(|policy| *policy != "noeviction") {
            tracing::warn!(
                policy,
                "this eviction policy lets Redis drop accounts, which gives their budgets back; set maxmemory-policy to noeviction"
            );
        }
        if fact("cluster_enabled:") != Some("1") {
            load_settlement(&mut connection).await;
            return Ok(Connection::Single(connection, address));
        }
        let mut cluster = ClusterClient::builder(self.shuffled_seeds())
            .connection_timeout(SEED_PATIENCE)
            .response_timeout(PATIENCE)
            .retries(3)
            .min_retry_wait(10)
            .max_retry_wait(100);
        if let Some(certificates) = self.certificates(&address) {
            cluster = cluster.certs(certificates);
        }
        let mut connection = cluster.build()?.get_async_connection().await?;
        load_settlement(&mut connection).await;
        Ok(Connection::Cluster(connection))
    }

    /// `None` if there is no Sentinel to ask.
    async fn master(&self) -> RedisResult<Option<ConnectionInfo>> {
        let Layout::Sentinel { master, prefix, database } = &self.target.layout else {
            return Ok(None);
        };
        let mut error = failure("no Sentinel answered");
        for sentinel in self.shuffled_seeds() {
            let ask = async {
                let mut connection = self.open(sentinel).await?;
                redis::cmd("SENTINEL")
                    .arg("get-master-addr-by-name")
                    .arg(master)
                    .query_async::<Option<(String, u16)>>(&mut connection)
                    .await
            };
            match clock::before(clock::now() + SEED_PATIENCE, ask).await {
                Some(Ok(Some((host, port)))) => {
                    let host = if host.contains(':') { format!("[{host}]") } else { host };
                    return format!("{}{host}:{port}/{database}", prefix.expose())
                        .into_connection_info()
                        .map(Some);
                }
                Some(Ok(None)) => error = failure("Sentinel knows no master of that name"),
                Some(Err(refusal)) => error = refusal,
                None => {}
            }
        }
        Err(error)
    }

    async fn open(&self, server: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
        let client = match self.certificates(server.addr()) {
            Some(certificates) => Client::build_with_tls(server, certificates)?,
            None => Client::open(server)?,
        };
        // Every use has a timeout of its own. The queue is long so that a settlement never waits for a place.
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(1 << 16);
        client.get_multiplexed_async_connection_with_config(&config).await
    }

    fn certificates(&self, address: &ConnectionAddr) -> Option<TlsCertificates> {
        let pem = self
            .target
            .authorities
            .as_ref()
            .filter(|_| matches!(address, ConnectionAddr::TcpTls { .. }))?;
        Some(TlsCertificates { client_tls: None, root_cert: Some(pem.clone().into_bytes()) })
    }

    /// So that one that is down is not always asked first.
    fn shuffled_seeds(&self) -> Vec<ConnectionInfo> {
        let mut seeds: Vec<_> = self.target.seeds().collect();
        fastrand::shuffle(&mut seeds);
        seeds
    }
}

/// A script that Redis lacks is loaded and sent again. Nobody waits for a settlement, so the next
/// operation would overtake it. If this fails, that is all that is lost.
async fn load_settlement(connection: &mut impl ConnectionLike) {
    let _ = clock::before(clock::now() + SEED_PATIENCE, SETTLE.load_async(connection)).await;
}

fn failure(what: &'static str) -> RedisError {
    (ErrorKind::Io, what).into()
}

/// For one try, connecting included. Two of them fit in the two seconds within which a call hears of an outage.
const PATIENCE: Duration = Duration::from_millis(800);
const SEED_PATIENCE: Duration = Duration::from_millis(400);
