//! The running process: its two listeners, its background tasks and its orderly end.

mod connection;
mod listener;
mod read_limit;
mod reload;
mod supervisor;
mod watchdog;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::Signal;

use self::listener::{Listener, Port};
use self::supervisor::Supervisor;
use crate::config::Config;
use crate::gateway::{Gateway, Phase};
use crate::runtime::clock;
use crate::simulator::Simulator;
use crate::store::OnDamage;

pub struct Server {
    pub gateway: Arc<Gateway>,
    agents: Listener,
    admin: Listener,
    supervisor: Supervisor,
}

impl Server {
    /// Opens the store and both ports. It returns when calls are being served.
    pub async fn start(config: Config, on_damage: OnDamage) -> anyhow::Result<Self> {
        raise_file_limit();
        let bind = |key, address| {
            listener::bind(address).map_err(|error| {
                let other = match error.kind() {
                    std::io::ErrorKind::AddrInUse => "stop the program that is using it, or ",
                    _ => "",
                };
                anyhow::anyhow!(
                    "cannot listen on {address}: {error}; {other}set `server.{key}` to another address"
                )
            })
        };
        let agents = bind("listen", config.server.listen)?;
        let admin = bind("admin_listen", config.server.admin_listen)?;
        let simulator = Arc::new(|connection| {
            tokio::spawn(Simulator::default().serve_connection(connection));
        });
        let gateway = Gateway::new(config, on_damage, simulator)?;
        let _ = gateway.address.set(agents.local_addr()?);
        if let Some(redis) = gateway.store.peers() {
            redis.check().await?;
        }
        gateway.store.refuse_unfinished_restore().await?;
        let mut server = Self {
            agents: Listener::start(agents, Port::Agents, &gateway)?,
            admin: Listener::start(admin, Port::Admin, &gateway)?,
            supervisor: Supervisor::new(gateway.metrics.task_restarts.clone()),
            gateway,
        };
        // Once before the ports are announced, so that `/readyz` and the breakers start out right.
        server.gateway.sync_cluster().await;
        for task in server.gateway.background_tasks() {
            server.supervisor.run(task);
        }
        Ok(server)
    }

    /// From now on, reloads the config at `path` when it changes or one of `hangups` arrives.
    pub fn watch_config(&mut self, path: &Path, hangups: Signal) {
        self.supervisor.run(reload::task(Arc::clone(&self.gateway), path.to_owned(), hangups));
    }

    pub fn address(&self) -> SocketAddr {
        self.agents.address
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.admin.address
    }

    /// Fails `/readyz`, stops accepting, and waits for the calls in flight, up to `server.drain`.
    pub async fn drain(&self) {
        let settings = self.gateway.snapshot().config.server.clone();
        let due = clock::now() + settings.drain;
        self.gateway.phase.send_replace(Phase::Draining);
        tokio::time::sleep(settings.drain_notice.min(settings.drain)).await;
        clock::before(due, self.agents.close()).await;
        clock::before(due, self.gateway.executions.all_finished()).await;
    }

    /// Ends the calls that are left with an error, charges them, syncs the ledger and sends the last spans.
    pub async fn stop(self) {
        self.gateway.phase.send_replace(Phase::Stopping);
        let closed = async {
            tokio::join!(
                self.agents.close(),
                self.admin.close(),
                self.gateway.executions.all_finished()
            )
        };
        clock::before(clock::now() + FINAL_FLUSH, closed).await;
        tokio::join!(self.gateway.store.flush(), self.gateway.exporter.flush());
    }
}

/// `None` is a worker for each core. A single worker needs no work stealing, and is spared its cost.
pub fn runtime(workers: Option<usize>) -> anyhow::Result<Runtime> {
    let workers =
        workers.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, Into::into));
    let mut builder =
        if workers == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder
        .worker_threads(workers)
        .max_blocking_threads(64)
        .enable_all()
        .build()
        .context("cannot start the runtime")
}

/// A stream takes two descriptors, and the usual soft limit is 1,024.
fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// How long clients get to take their error events at the very end.
const FINAL_FLUSH: Duration = Duration::from_secs(1);
