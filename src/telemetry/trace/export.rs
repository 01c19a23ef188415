//! Sends spans to the collector in batches, from a task of its own. No call ever waits for it.
//!
//! There is one queue, which outlives any config: what waits in it goes to the latest collector.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http::{HeaderValue, Method, Request, header};
use prometheus::IntCounter;
use prost::Message as _;
use tokio::sync::{mpsc, oneshot};

use super::otlp::{self, Span};
use crate::config::{Timeouts, Traces};
use crate::dialect::ProviderError;
use crate::runtime::clock;
use crate::telemetry::Metrics;
use crate::transport::Pool;

#[derive(Clone)]
pub struct Exporter {
    queue: mpsc::Sender<Item>,
    courier: Arc<Courier>,
}

enum Item {
    Span(Bytes),
    /// It is dropped once everything before it has been dealt with.
    Flush(oneshot::Sender<()>),
}

struct Courier {
    collector: ArcSwapOption<Collector>,
    exported: IntCounter,
    failed: IntCounter,
    dropped: IntCounter,
}

struct Collector {
    settings: Traces,
    pool: Arc<Pool>,
}

/// Why a batch was not taken, in our own words.
enum Miss {
    /// Trying again may help, after this long if the collector said.
    ForNow(String, Option<Duration>),
    ForGood(String),
}

impl Exporter {
    /// Its task ends once every clone has gone and the queue is empty.
    pub fn start(settings: Option<&Traces>, metrics: &Metrics) -> Self {
        let [exported, failed, dropped] =
            ["exported", "failed", "dropped"].map(|it| metrics.spans.with_label_values(&[it]));
        let courier = Courier { collector: ArcSwapOption::empty(), exported, failed, dropped };
        let (queue, items) = mpsc::channel(MAX_QUEUED);
        let exporter = Self { queue, courier: Arc::new(courier) };
        exporter.reconfigure(settings);
        tokio::spawn(Arc::clone(&exporter.courier).run(items));
        exporter
    }

    /// When tracing is switched off, the last collector stays, for the calls that are in flight.
    pub fn reconfigure(&self, settings: Option<&Traces>) {
        if let Some(settings) = settings.cloned() {
            let pool = Pool::new(settings.address.clone(), None);
            self.courier.collector.store(Some(Arc::new(Collector { settings, pool })));
        }
    }

    /// Sends what is queued, and gives up if that takes long.
    pub async fn flush(&self) {
        let (mark, passed) = oneshot::channel();
        let flushed = async {
            let _ = self.queue.send(Item::Flush(mark)).await;
            let _ = passed.await;
        };
        if clock::before(clock::now() + LONGEST_FLUSH, flushed).await.is_none() {
            tracing::warn!("the last spans were not exported in time");
        }
    }

    /// It never waits. A span that finds the queue full is counted and dropped.
    pub(super) fn offer(&self, span: &Span) {
        match self.queue.try_reserve() {
            Ok(place) => place.send(Item::Span(span.encode_to_vec().into())),
            Err(_) => self.courier.dropped.inc(),
        }
    }
}

impl Courier {
    async fn run(self: Arc<Self>, mut items: mpsc::Receiver<Item>) {
        let mut is_failing = false;
        while let Some(first) = items.recv().await {
            let (batch, _flush) = gather(first, &mut items).await;
            if batch.is_empty() {
                continue;
            }
            let (size, delivery) = (batch.len() as u64, self.deliver(&batch).await);
            let lost = delivery.as_ref().map_or(size, |rejected| size.min(*rejected));
            self.exported.inc_by(size - lost);
            self.failed.inc_by(lost);
            // An outage is logged once, however long it lasts.
            match (std::mem::replace(&mut is_failing, delivery.is_err()), delivery) {
                (false, Err(error)) => tracing::warn!(error, "spans cannot be exported"),
                (true, Ok(_)) => tracing::info!("spans are exported again"),
                _ => {}
            }
        }
    }

    /// Returns how many of the spans the collector rejected.
    async fn deliver(&self, batch: &[Bytes]) -> Result<u64, String> {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let collector = self.collector.load_full().ok_or("no collector is configured")?;
            let posted = clock::before(clock::now() + PATIENCE, collector.post(batch)).await;
            match posted.unwrap_or_else(|| Err(Miss::ForNow("no answer in time".into(), None))) {
                Ok(rejected) => return Ok(rejected),
                Err(Miss::ForGood(why)) => return Err(why),
                Err(Miss::ForNow(why, asked)) => {
                    let backoff = delays.next().ok_or(why)?.mul_f64(0.5 + fastrand::f64() / 2.0);
                    tokio::time::sleep(asked.unwrap_or(backoff).min(LONGEST_DELAY)).await;
                }
            }
        }
    }
}

impl Collector {
    async fn post(&self, batch: &[Bytes]) -> Result<u64, Miss> {
        let Traces { target, headers, service_name, .. } = &self.settings;
        let mut request = Request::new(vec![otlp::request(service_name, batch.to_vec())].into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = target.clone();
        *request.headers_mut() = headers.clone();
        request.headers_mut().insert(header::CONTENT_TYPE, PROTOBUF);
        request.headers_mut().entry(header::USER_AGENT).or_insert(USER_AGENT);
        self.pool.address_to(&mut request);

        let loan = self.pool.checkout(&Timeouts::default()).await;
        let loan = loan.map_err(|it| Miss::ForNow(format!("could not connect ({it})"), None))?;
        let reply = loan.send(request).await;
        let mut reply = reply.map_err(|_| Miss::ForNow("the connection broke".into(), None))?;
        match reply.status.as_u16() {
            200..300 => {}
            // The only ones that OTLP lets a client retry.
            status @ (429 | 502..=504) => {
                let error = ProviderError::from_reply(status, &reply.headers, b"", clock::wall());
                return Err(Miss::ForNow(format!("HTTP {status}"), error.retry_after));
            }
            status => return Err(Miss::ForGood(format!("HTTP {status}"))),
        }
        let mut body = Vec::new();
        while body.len() < MAX_REPLY
            && let Ok(Some(chunk)) = reply.next_chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        Ok(otlp::rejected(&body))
    }
}

/// A batch ends when it is full, when its first span has waited long enough, or at a flush.
async fn gather(
    first: Item,
    items: &mut mpsc::Receiver<Item>,
) -> (Vec<Bytes>, Option<oneshot::Sender<()>>) {
    let (mut batch, mut next, due) = (Vec::new(), Some(first), clock::now() + LINGER);
    while let Some(item) = next {
        match item {
            Item::Span(span) => batch.push(span),
            Item::Flush(mark) => return (batch, Some(mark)),
        }
        if batch.len() == MAX_BATCH {
            break;
        }
        next = clock::before(due, items.recv()).await.flatten();
    }
    (batch, None)
}

const MAX_QUEUED: usize = 4096;
const MAX_BATCH: usize = 512;
const MAX_REPLY: usize = 64 << 10;
const LINGER: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
const LONGEST_DELAY: Duration = Duration::from_secs(30);
const LONGEST_FLUSH: Duration = Duration::from_secs(2);
const PROTOBUF: HeaderValue = HeaderValue::from_static("application/x-protobuf");
const USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("fuseline/", env!("CARGO_PKG_VERSION")));
