//! Delivers announcements to one URL, in order, from a task of its own.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, header};
use prometheus::IntCounterVec;
use tokio::sync::mpsc;

use super::message::{self, Event};
use super::ticket::Ticket;
use crate::config::{self, Secret, Timeouts, WebhookFormat};
use crate::dialect::ProviderError;
use crate::runtime::clock;
use crate::transport::Pool;

#[derive(Clone)]
pub struct Webhook {
    pub settings: config::Webhook,
    queue: mpsc::Sender<Bytes>,
    deliveries: IntCounterVec,
}

enum Miss {
    /// Trying again may help, after this long if the receiver said.
    ForNow(Option<Duration>),
    ForGood,
}

impl Webhook {
    /// Its task ends once every clone has gone and the queue is empty.
    pub fn start(settings: config::Webhook, deliveries: IntCounterVec) -> Self {
        // A series that began at 1 would hide its first failure from `increase()`.
        for result in ["delivered", "failed", "dropped"] {
            deliveries.with_label_values(&[result]);
        }
        let (queue, mut bodies) = mpsc::channel(MAX_QUEUED);
        let (own, counts) = (settings.clone(), deliveries.clone());
        tokio::spawn(async move {
            let pool = Pool::new(own.address.clone(), None);
            while let Some(body) = bodies.recv().await {
                let is_delivered = deliver(&own, &pool, &body).await;
                counts
                    .with_label_values(&[if is_delivered { "delivered" } else { "failed" }])
                    .inc();
                if !is_delivered {
                    tracing::warn!(webhook = own.number, "an announcement could not be delivered");
                }
            }
        });
        Self { settings, queue, deliveries }
    }

    /// It never waits. An announcement that finds the queue full is counted and dropped.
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

async fn deliver(settings: &config::Webhook, pool: &Arc<Pool>, body: &Bytes) -> bool {
    for attempt in 0..ATTEMPTS {
        match clock::before(clock::now() + PATIENCE, post(settings, pool, body))
            .await
            .unwrap_or(Err(Miss::ForNow(None)))
        {
            Ok(()) => return true,
            Err(Miss::ForNow(asked)) if attempt + 1 < ATTEMPTS => {
                let backoff = (FIRST_DELAY * (1 << attempt)).mul_f64(0.5 + fastrand::f64() / 2.0);
                tokio::time::sleep(asked.unwrap_or(backoff).min(LONGEST_DELAY)).await;
            }
            Err(_) => break,
        }
    }
    false
}

async fn post(settings: &config::Webhook, pool: &Arc<Pool>, body: &Bytes) -> Result<(), Miss> {
    let mut request = Request::post(settings.target.expose())
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::USER_AGENT, concat!("fuseline/", env!("CARGO_PKG_VERSION")));
    if let (WebhookFormat::Json, Some(secret)) = (settings.format, &settings.secret) {
        request = request.header("x-fuseline-signature", message::signature(secret.expose(), body));
    }
    let mut request = request.body(vec![body.clone()].into()).map_err(|_| Miss::ForGood)?;
    pool.address_to(&mut request);
    let loan = pool.checkout(&Timeouts::default()).await.map_err(|_| Miss::ForNow(None))?;
    let reply = loan.send(request).await.map_err(|_| Miss::ForNow(None))?;
    match reply.status.as_u16() {
        200..300 => Ok(()),
        status @ (408 | 429 | 500..) => Err(Miss::ForNow(retry_after(status, &reply.headers))),
        _ => Err(Miss::ForGood),
    }
}

fn retry_after(status: u16, headers: &HeaderMap) -> Option<Duration> {
    ProviderError::from_reply(status, headers, b"", clock::wall()).retry_after
}

const MAX_QUEUED: usize = 1024;
const ATTEMPTS: u32 = 10;
const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
