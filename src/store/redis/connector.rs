//! The connection to Redis: made when it is needed, and given up at the first doubt.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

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
use crate::config::{RedisLayout, RedisTarget};
use crate::runtime::clock;
use crate::store::StoreError;

pub(super) struct Connector {
    target: RedisTarget,
    current: ArcSwapOption<Connection>,
    /// Held while connecting, so that one attempt serves everyone.
    connecting: Mutex<()>,
    /// While this is set, calls fail at once and only [`Self::insist`] and [`Self::check`] try.
    is_down: AtomicBool,
    /// Whether a try has failed since [`Self::follow_cluster`] last looked.
    is_in_doubt: AtomicBool,
    restoration: Notify,
    failures: AtomicU64,
    last_complaint: parking_lot::Mutex<Option<Instant>>,
}

enum Connection {
    Single(MultiplexedConnection, ConnectionAddr),
    Cluster(ClusterConnection),
}

/// Why a try failed.
enum Fault {
    /// Redis is out of reach, or can take nothing for now.
    Outage(RedisError),
    /// Redis will not run this script on these keys, and would say so again.
    Rejection(RedisError),
}

impl Connector {
    pub fn new(target: RedisTarget) -> Self {
        Self {
            target,
            current: None.into(),
            connecting: Mutex::default(),
            is_down: false.into(),
            is_in_doubt: false.into(),
            restoration: Notify::new(),
            failures: 0.into(),
            last_complaint: None.into(),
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
        if self.is_up() { self.insist(script).await } else { Err(StoreError::Unavailable) }
    }

    /// Like [`Self::run`], but it tries even during an outage.
    pub async fn insist<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, StoreError> {
        self.try_twice(script).await.map_err(|fault| match fault {
            // One shard says nothing of the others.
            Fault::Outage(error) if self.is_cluster() => {
                self.complain(&error, "a shard of Redis is unavailable");
                StoreError::Unavailable
            }
            fault => self.conclude(fault),
        })
    }

    /// Like [`Self::insist`], for the one script whose failure is an outage of a whole cluster.
    pub async fn check<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, StoreError> {
        self.try_twice(script).await.map_err(|fault| self.conclude(fault))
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

    /// A shard that is silent never says who has taken its place. The old connection serves the other
    /// shards until the new one is made, which takes longer than a call can wait.
    pub async fn follow_cluster(&self) {
        let current = self.current.load_full();
        if self.is_in_doubt.swap(false, Ordering::Relaxed)
            && !matches!(current.as_deref(), Some(Connection::Single(..)))
            && let Some(Ok(fresh @ Connection::Cluster(_))) =
                clock::before(clock::now() + 4 * PATIENCE, self.connect()).await
        {
            self.current.compare_and_swap(&current, Some(Arc::new(fresh)));
        }
    }

    fn is_cluster(&self) -> bool {
        matches!(self.current.load().as_deref(), Some(Connection::Cluster(_)))
    }

    fn conclude(&self, fault: Fault) -> StoreError {
        match fault {
            Fault::Outage(error) => {
                if !self.is_down.swap(true, Ordering::Relaxed) {
                    tracing::error!(%error, "Redis is unavailable");
                }
                StoreError::Unavailable
            }
            Fault::Rejection(error) => {
                self.complain(&error, "Redis rejected an operation");
                StoreError::Rejected
            }
        }
    }

    /// At most once a second, since every call may have the same complaint.
    fn complain(&self, error: &RedisError, what: &str) {
        let (now, mut last) = (clock::now(), self.last_complaint.lock());
        if last.is_none_or(|last| now >= last + Duration::from_secs(1)) {
            *last = Some(now);
            tracing::error!(%error, "{what}");
        }
    }

    async fn try_twice<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, Fault> {
        match self.try_once(script).await {
            Err(Fault::Outage(_)) => self.try_once(script).await,
            outcome => outcome,
        }
    }

    async fn try_once<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, Fault> {
        let mut used = None;
        let exchange = async {
            let reply = match &**used.insert(self.connection().await.map_err(Fault::Outage)?) {
                Connection::Single(connection, _) => {
                    script.invoke_async(&mut connection.clone()).await
                }
                Connection::Cluster(connection) => {
                    script.invoke_async(&mut connection.clone()).await
                }
            };
            reply.map_err(Fault::of)
        };
        let reply = clock::before(clock::now() + PATIENCE, exchange)
            .await
            .unwrap_or_else(|| Err(Fault::Outage(failure("it did not answer in time"))));
        if let Err(Fault::Outage(_)) = reply {
            self.is_in_doubt.store(true, Ordering::Relaxed);
            self.failures.fetch_add(used.is_some().into(), Ordering::Relaxed);
            if let Some(Connection::Single(..)) = used.as_deref() {
                self.current.compare_and_swap(&used, None);
            }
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
        if !survey(&mut connection).await? {
            if self.target.layout == RedisLayout::Cluster {
                // Nodes would pick different servers, and each server would grant a whole budget.
                return Err(failure(
                    "its URL names a cluster or several servers, but this server is not part of a cluster",
                ));
            }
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
        let RedisLayout::Sentinel { master, prefix, database } = &self.target.layout else {
            return Ok(None);
        };
        let mut error = failure("no Sentinel answered");
        for sentinel in self.shuffled_seeds() {
            let request = async {
                let mut connection = self.open(sentinel).await?;
                redis::cmd("SENTINEL")
                    .arg("get-master-addr-by-name")
                    .arg(master)
                    .query_async::<Option<(String, u16)>>(&mut connection)
                    .await
            };
            match clock::before(clock::now() + SEED_PATIENCE, request).await {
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

impl Fault {
    fn of(error: RedisError) -> Self {
        let is_rejection = match error.code() {
            Some(code) => !PASSING_STATES.contains(&code),
            None => error.kind() == ErrorKind::UnexpectedReturnType,
        };
        if is_rejection { Self::Rejection(error) } else { Self::Outage(error) }
    }
}

/// Says whether a server is part of a cluster, and warns of a setting that can lose accounts.
async fn survey(connection: &mut MultiplexedConnection) -> RedisResult<bool> {
    let facts: String = match redis::cmd("INFO").query_async(connection).await.map_err(Fault::of) {
        Ok(facts) => facts,
        Err(Fault::Outage(error)) => return Err(error),
        Err(Fault::Rejection(error)) => {
            tracing::warn!(%error, "Redis refuses INFO, so its eviction policy is unknown; it must be noeviction");
            return match redis::cmd("CLUSTER")
                .arg("SLOTS")
                .exec_async(connection)
                .await
                .map_err(Fault::of)
            {
                Err(Fault::Outage(error)) => Err(error),
                slots => Ok(slots.is_ok()),
            };
        }
    };
    let fact = |name: &str| facts.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    if let Some(policy) = fact("maxmemory_policy:").filter(|policy| *policy != "noeviction") {
        tracing::warn!(
            policy,
            "this eviction policy lets Redis drop accounts, which gives their budgets back; set maxmemory-policy to noeviction"
        );
    }
    Ok(fact("cluster_enabled:") == Some("1"))
}

/// A script that Redis lacks is loaded and sent again. Nobody waits for a settlement, so the next
/// operation would overtake it. If this fails, that is all that is lost.
async fn load_settlement(connection: &mut impl ConnectionLike) {
    let _ = clock::before(clock::now() + SEED_PATIENCE, SETTLE.load_async(connection)).await;
}

fn failure(what: &'static str) -> RedisError {
    (ErrorKind::Io, what).into()
}

/// The errors that tell of the server's state, and not of the script that met them.
const PASSING_STATES: [&str; 14] = [
    "ASK",
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "MOVED",
    "NOAUTH",
    "NOREPLICAS",
    "NOSCRIPT",
    "OOM",
    "READONLY",
    "REDIRECT",
    "TRYAGAIN",
];

/// For one try, connecting included. Two of them fit in the two seconds within which a call hears of an outage.
const PATIENCE: Duration = Duration::from_millis(800);
const SEED_PATIENCE: Duration = Duration::from_millis(400);
