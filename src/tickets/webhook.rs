//! Delivers announcements to webhooks. Each webhook has its own queue, which is sent in order, so a
//! slow webhook delays no other.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use http::{Request, header};
use prometheus::IntCounterVec;
use tokio::sync::{Mutex, Notify, OwnedMutexGuard, mpsc};

use super::message::{self, Event};
use super::ticket::Ticket;
use crate::config::{self, Secret, WebhookFormat};
use crate::runtime::clock;
use crate::transport::client::{Backoff, Client, USER_AGENT};

/// The workers of all webhooks. It outlives any config, so a webhook that a reload removes still
/// gets the announcements that were queued for it.
pub struct WebhookWorkers {
    /// A worker is locked while it runs. It is kept here so that its queue survives a restart.
    workers: parking_lot::Mutex<Vec<Arc<Mutex<Worker>>>>,
    added: Notify,
    deliveries: IntCounterVec,
}

/// The sending end of one webhook's queue.
#[derive(Clone)]
pub struct Webhook {
    pub settings: config::Webhook,
    queue: mpsc::Sender<Bytes>,
    deliveries: IntCounterVec,
}

struct Worker {
    settings: config::Webhook,
    queue: mpsc::Receiver<Bytes>,
}

impl WebhookWorkers {
    pub fn new(deliveries: IntCounterVec) -> Self {
        Self { workers: parking_lot::Mutex::default(), added: Notify::new(), deliveries }
    }

    /// The new worker ends once every clone of the webhook is dropped and its queue is empty.
    pub fn add(&self, settings: &config::Webhook) -> Webhook {
        // A series that began at 1 would hide its first failure from `increase()`.
        for result in ["delivered", "failed", "dropped"] {
            self.deliveries.with_label_values(&[result]);
        }
        let (sender, queue) = mpsc::channel(MAX_QUEUED);
        let worker = Worker { settings: settings.clone(), queue };
        self.workers.lock().push(Arc::new(Mutex::new(worker)));
        self.added.notify_one();
        Webhook { settings: settings.clone(), queue: sender, deliveries: self.deliveries.clone() }
    }

    /// Runs every worker, including those that are added later. It never returns.
    pub async fn run(self: Arc<Self>) {
        let mut running = FuturesUnordered::new();
        loop {
            self.workers.lock().retain(|worker| {
                let Ok(idle) = Arc::clone(worker).try_lock_owned() else { return true };
                let is_finished = idle.queue.is_closed() && idle.queue.is_empty();
                if !is_finished {
                    running.push(self.run_worker(idle));
                }
                !is_finished
            });
            tokio::select! {
                () = self.added.notified() => {}
                Some(()) = running.next() => {}
            }
        }
    }

    async fn run_worker(&self, mut worker: OwnedMutexGuard<Worker>) {
        let client = Client::new(&worker.settings.address);
        while let Some(body) = worker.queue.recv().await {
            let is_delivered = match request(&worker.settings, body) {
                Ok(request) => BACKOFF.deliver(|| client.send(request.clone())).await.is_ok(),
                Err(_) => false,
            };
            let result = if is_delivered { "delivered" } else { "failed" };
            self.deliveries.with_label_values(&[result]).inc();
            if !is_delivered {
                let webhook = worker.settings.number;
                tracing::warn!(webhook, "an announcement could not be delivered");
            }
        }
    }
}

impl Webhook {
    /// Queues an announcement without waiting. If the queue is full, it is counted and dropped.
    pub fn announce(&self, event: Event, ticket: &Ticket) {
        let config::Webhook { format, min_priority, secret, .. } = &self.settings;
        if ticket.incident.priority >= *min_priority {
            let body =
                format.body(event, ticket, secret.as_ref().map(Secret::expose), clock::wall());
            if self.queue.try_send(body.to_string().into()).is_err() {
                self.deliveries.with_label_values(&["dropped"]).inc();
            }
        }
    }
}

fn request(settings: &config::Webhook, body: Bytes) -> http::Result<Request<Bytes>> {
    let mut request = Request::post(settings.target.expose())
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::USER_AGENT, USER_AGENT);
    if let (WebhookFormat::Json, Some(secret)) = (settings.format, &settings.secret) {
        let signature = message::signature(secret.expose(), &body);
        request = request.header("x-fuseline-signature", signature);
    }
    request.body(body)
}

const MAX_QUEUED: usize = 1024;
const BACKOFF: Backoff = Backoff {
    attempts: 10,
    first_delay: Duration::from_millis(500),
    factor: 2,
    max_delay: Duration::from_secs(60),
    retries_status: |status| matches!(status, 408 | 429 | 500..),
};

#[cfg(test)]
mod tests {
    use prometheus::Opts;
    use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
    use tokio::net::TcpListener;

    use super::*;
    use crate::config::{Address, Priority};

    /// Accepts one delivery, whose body must be `body`.
    async fn receive(listener: &TcpListener, body: &str) {
        let (mut socket, mut request) = (listener.accept().await.unwrap().0, Vec::new());
        while !request.ends_with(body.as_bytes()) {
            assert!(socket.read_buf(&mut request).await.unwrap() > 0);
        }
        socket.write_all(b"HTTP/1.1 204 OK\r\nconnection: close\r\n\r\n").await.unwrap();
    }

    #[tokio::test]
    async fn a_queue_that_is_added_late_survives_a_restart_and_is_emptied_after_its_removal() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
        let settings = config::Webhook {
            number: 1,
            address: Address::Network { origin, extra_roots: Vec::new() },
            target: Secret::new("/hook".into()),
            format: WebhookFormat::Json,
            min_priority: Priority::Low,
            secret: None,
        };
        let counts = IntCounterVec::new(Opts::new("webhooks", "Webhooks."), &["result"]).unwrap();
        let workers = Arc::new(WebhookWorkers::new(counts));
        let scenario = async {
            let task = tokio::spawn(Arc::clone(&workers).run());
            tokio::task::yield_now().await;
            let webhook = workers.add(&settings);
            webhook.queue.try_send("first".into()).unwrap();
            receive(&listener, "first").await;

            task.abort();
            assert!(task.await.unwrap_err().is_cancelled());
            webhook.queue.try_send("second".into()).unwrap();
            drop(webhook);
            tokio::spawn(Arc::clone(&workers).run());
            receive(&listener, "second").await;
            while !workers.workers.lock().is_empty() {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), scenario).await.unwrap();
    }
}
