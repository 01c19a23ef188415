//! Opens a connection to one server, to the master that Sentinel names, or to a cluster.
//!
//! Clusters use the `redis` crate's client, but Sentinel is asked directly. The Sentinel client of
//! `redis` 1.8 follows a failover too, but it needs `SENTINEL MASTERS` and `ROLE`. It never connects
//! through a Sentinel whose ACL allows only `SENTINEL get-master-addr-by-name`, and this code does.
//! It also opens a connection to the master at each look-up, and we look up once a second to notice
//! a failover. An idle node opens 10 connections to the master in 10 s with it, and none without it.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind,
    IntoConnectionInfo as _, RedisError, RedisResult, TlsCertificates,
};

use super::cluster::{Cluster, slot_ranges};
use super::codec::SETTLE;
use super::requirements::Server;
use crate::config::{RedisLayout, RedisTarget};
use crate::runtime::clock;

pub(super) enum Connection {
    Single(MultiplexedConnection, ConnectionAddr),
    Cluster(Cluster),
}

/// `shortfall` is set to what the servers that answer lack, even if that keeps a connection from being made.
pub(super) async fn connect(
    target: &RedisTarget,
    shortfall: &Mutex<Option<String>>,
) -> RedisResult<Connection> {
    let seed = match find_master(target).await? {
        Some(master) => master,
        None => shuffled_seeds(target).pop().ok_or(io_error("its URL names no server"))?,
    };
    let address = seed.addr().clone();
    let mut connection = open(target, seed.clone()).await?;
    let server = Server::inspect(&mut connection).await?;
    let note = |found: Option<String>| {
        let mut known = shortfall.lock();
        if let Some(found) = found.as_ref().filter(|_| found != *known) {
            tracing::error!("{found}");
        }
        *known = found;
    };
    let own = server.shortfall(&connection).await?.map(|it| format!("Redis at {address} {it}"));
    if !server.is_in_cluster {
        if target.layout == RedisLayout::Cluster {
            // Nodes would pick different servers, and each server would allow a whole budget.
            return Err(io_error(
                "its URL names a cluster or several servers, but this server is not part of a \
                 cluster; name only one server in the URL",
            ));
        }
        note(own);
        load_settlement(&mut connection).await;
        return Ok(Connection::Single(connection, address));
    }
    let check = async {
        match own {
            Some(_) => note(own),
            None => note(masters_shortfall(target, &seed, connection).await),
        }
    };
    join(check, connect_to_cluster(target, &address)).await.1
}

async fn connect_to_cluster(
    target: &RedisTarget,
    seed: &ConnectionAddr,
) -> RedisResult<Connection> {
    let mut cluster = ClusterClient::builder(shuffled_seeds(target))
        .connection_timeout(SEED_TIMEOUT)
        .response_timeout(TIMEOUT)
        .retries(3)
        .min_retry_wait(10)
        .max_retry_wait(100);
    if let Some(certificates) = certificates(target, seed) {
        cluster = cluster.certs(certificates);
    }
    let mut connection = cluster.build()?.get_async_connection().await?;
    load_settlement(&mut connection).await;
    Ok(Connection::Cluster(Cluster(connection)))
}

/// Each server has an ACL of its own. One that does not answer is checked at a later connection.
async fn masters_shortfall(
    target: &RedisTarget,
    seed: &ConnectionInfo,
    mut connection: MultiplexedConnection,
) -> Option<String> {
    let ranges = slot_ranges(&mut connection).await.ok()?;
    let masters: BTreeSet<_> = ranges.into_iter().map(|range| range.master).collect();
    let check = |master: (String, u16)| async move {
        let mut address = seed.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            *port = master.1;
            if !master.0.is_empty() {
                *host = master.0;
            }
        }
        if address == *seed.addr() {
            return None;
        }
        let shortfall = async {
            let mut connection = open(target, seed.clone().set_addr(address.clone())).await?;
            Server::inspect(&mut connection).await?.shortfall(&connection).await
        };
        let shortfall = clock::before(clock::now() + SEED_TIMEOUT, shortfall).await?.ok()??;
        Some(format!("Redis at {address} {shortfall}"))
    };
    let checks: Vec<_> = masters.into_iter().map(check).collect();
    join_all(checks).await.into_iter().flatten().next()
}

/// `None` if there is no Sentinel to ask.
pub(super) async fn find_master(target: &RedisTarget) -> RedisResult<Option<ConnectionInfo>> {
    let RedisLayout::Sentinel { master, prefix, database } = &target.layout else {
        return Ok(None);
    };
    let mut error = io_error("no Sentinel answered");
    for sentinel in shuffled_seeds(target) {
        let request = async {
            let mut connection = open(target, sentinel).await?;
            redis::cmd("SENTINEL")
                .arg("get-master-addr-by-name")
                .arg(master)
                .query_async::<Option<(String, u16)>>(&mut connection)
                .await
        };
        match clock::before(clock::now() + SEED_TIMEOUT, request).await {
            Some(Ok(Some((host, port)))) => {
                let host = if host.contains(':') { format!("[{host}]") } else { host };
                return format!("{}{host}:{port}/{database}", prefix.expose())
                    .into_connection_info()
                    .map(Some);
            }
            Some(Ok(None)) => error = io_error("Sentinel knows no master of that name"),
            Some(Err(refusal)) => error = refusal,
            None => {}
        }
    }
    Err(error)
}

async fn open(target: &RedisTarget, server: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
    let client = match certificates(target, server.addr()) {
        Some(certificates) => Client::build_with_tls(server, certificates)?,
        None => Client::open(server)?,
    };
    // Every use has a timeout of its own. The queue is long so that a settlement never waits for room.
    let config =
        AsyncConnectionConfig::new().set_response_timeout(None).set_pipeline_buffer_size(1 << 16);
    client.get_multiplexed_async_connection_with_config(&config).await
}

fn certificates(target: &RedisTarget, address: &ConnectionAddr) -> Option<TlsCertificates> {
    let pem =
        target.authorities.as_ref().filter(|_| matches!(address, ConnectionAddr::TcpTls { .. }))?;
    Some(TlsCertificates { client_tls: None, root_cert: Some(pem.clone().into_bytes()) })
}

/// The order is random, so that a server which is down is not always asked first.
fn shuffled_seeds(target: &RedisTarget) -> Vec<ConnectionInfo> {
    let mut seeds: Vec<_> = target.seeds().collect();
    fastrand::shuffle(&mut seeds);
    seeds
}

/// A script that Redis lacks is loaded and sent again. Nobody waits for a settlement, so the next
/// operation would overtake it. If this fails, that is all that is lost.
async fn load_settlement(connection: &mut impl ConnectionLike) {
    let _ = clock::before(clock::now() + SEED_TIMEOUT, SETTLE.load_async(connection)).await;
}

pub(super) fn io_error(what: &'static str) -> RedisError {
    (ErrorKind::Io, what).into()
}

/// For one try, connecting included. Two of them fit in the two seconds within which a call learns of an outage.
pub(super) const TIMEOUT: Duration = Duration::from_millis(800);
const SEED_TIMEOUT: Duration = Duration::from_millis(400);
