//! What nodes tell each other, through one stream that each of them polls.
//!
//! Polling rather than pub/sub works the same on every layout, loses nothing across a reconnection,
//! and is also how a node shows that it is alive and learns that an outage is over.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::codec::{NODES, millis};
use super::{Redis, keys};
use crate::hex;
use crate::store::StoreError;
use crate::store::kv::digest;
use crate::store::notices::{Notice, PeerMessage};

#[derive(Default)]
pub(super) struct Mail {
    outgoing: Mutex<Vec<PeerMessage>>,
    /// Holding this lock is the right to exchange.
    post: tokio::sync::Mutex<Post>,
}

#[derive(Default)]
struct Post {
    /// The id of the last entry that was read. Empty before the first exchange.
    read: String,
    /// The message that Redis has not confirmed, and its number.
    unconfirmed: Option<(u64, String)>,
}

/// What a node does about the right to probe one breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// Takes it or keeps it.
    Hold,
    /// Keeps it only until the others have heard how the probe ended.
    Conclude,
    Release,
}

impl Redis {
    /// It goes out with the next exchange.
    pub fn publish(&self, news: PeerMessage) {
        let mut outgoing = self.mail.outgoing.lock();
        if outgoing.len() < MAX_OUTGOING {
            outgoing.push(news);
        }
    }

    /// Sends what was published, and returns what other nodes have, each item with its age. Notices
    /// are passed straight to the calls in flight.
    pub async fn exchange(self: &Arc<Self>) -> Result<Vec<(PeerMessage, Duration)>, StoreError> {
        let mut post = self.mail.post.lock().await;
        if post.unconfirmed.is_none() {
            let outgoing = std::mem::take(&mut *self.mail.outgoing.lock());
            post.unconfirmed = (!outgoing.is_empty())
                .then(|| (self.serial(), serde_json::json!(outgoing).to_string()));
        }
        let (number, message) = post.unconfirmed.clone().unwrap_or_default();
        let mut call = NODES.key(self.node_key(self.node));
        call.key(keys::common("news"))
            .arg("exchange")
            .arg(millis(self.policy.lock().lease))
            .arg(&post.read)
            .arg(number)
            .arg(message);
        let reply = self.connector.check(&call).await;
        if !self.connector.is_up() && reply != Err(StoreError::Unavailable) {
            // Before the rush of calls and settlements, which could use up their grace.
            self.renew_leases().await;
            self.connector.restore();
            let _ = self.notices.send(Notice::Missed);
        }
        let (read, messages): (String, Vec<(u64, String)>) = reply?;
        (post.read, post.unconfirmed) = (read, None);

        let mut heard = Vec::new();
        for (age, message) in messages {
            let items: Vec<serde_json::Value> = serde_json::from_str(&message).unwrap_or_default();
            for news in items.into_iter().filter_map(|item| serde_json::from_value(item).ok()) {
                match news {
                    PeerMessage::Notice(notice) => drop(self.notices.send(notice)),
                    news => heard.push((news, Duration::from_millis(age))),
                }
            }
        }
        Ok(heard)
    }

    /// Says whether this node has the right to probe. Each probe has a [`Self::serial`] of its own,
    /// so that what is done about an earlier one cannot take the right from a later.
    pub async fn probe(
        &self,
        upstream: &str,
        model: &str,
        serial: u64,
        action: Probe,
    ) -> Result<bool, StoreError> {
        let span = match action {
            Probe::Hold => self.policy.lock().lease,
            Probe::Conclude => Duration::from_millis(400),
            Probe::Release => Duration::ZERO,
        };
        let name = hex::encode(&digest(&[upstream.as_bytes(), model.as_bytes()])[..16]);
        self.connector
            .run(
                NODES
                    .key(keys::common(format!("probe:{name}")))
                    .arg("probe")
                    .arg(self.node)
                    .arg(serial)
                    .arg(millis(span)),
            )
            .await
    }

    pub(in crate::store) async fn is_alive(&self, node: u64) -> Result<bool, StoreError> {
        let lease = millis(self.policy.lock().lease);
        self.connector.run(NODES.key(self.node_key(node)).arg("alive").arg(lease)).await
    }

    /// Spares the others the wait for this node's lease.
    pub(super) async fn leave(&self) {
        let _ = self.connector.run::<()>(NODES.key(self.node_key(self.node)).arg("leave")).await;
    }

    fn node_key(&self, node: u64) -> String {
        keys::common(format_args!("node:{node:016x}"))
    }
}

const MAX_OUTGOING: usize = 4096;
