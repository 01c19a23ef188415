//! Sends spans to the collector in batches, from a background task. No call ever waits for it.
//!
//! There is one queue, which outlives any config. Queued spans go to the latest collector.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::{BodyExt as _, Limited};
use hyper::body::Incoming;
use prometheus::IntCounter;
use prost::Message as _;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::otlp::{self, Span};
use crate::config::Traces;
use crate::runtime::clock;
use crate::runtime::tasks::Task;
use crate::telemetry::Metrics;
use crate::transport::client::{Backoff, Client, ClientError, DELIVERY_TIMEOUT, USER_AGENT};

#[derive(Clone)]
pub struct Exporter {
    queue: mpsc::Sender<Item>,
    worker: Arc<ExportWorker>,
}

enum Item {
    Span(Bytes),
    /// The sender is dropped once every earlier span has been exported or has failed.
    Flush(oneshot::Sender<()>),
}

struct ExportWorker {
    /// The running task locks it. It is kept here so that queued spans survive a restart.
    queue: Mutex<mpsc::Receiver<Item>>,
    collector: ArcSwapOption<Collector>,
    exported: IntCounter,
    failed: IntCounter,
    dropped: IntCounter,
}

struct Collector {
    settings: Traces,
    client: Client,
}

impl Exporter {
    /// Nothing is sent until [`Self::task`] is run.
    pub fn new(settings: Option<&Traces>, metrics: &Metrics) -> Self {
        let [exported, failed, dropped] =
            ["exported", "failed", "dropped"].map(|it| metrics.spans.with_label_values(&[it]));
        let (sender, receiver) = mpsc::channel(MAX_QUEUED);
        let (queue, collector) = (Mutex::new(receiver), ArcSwapOption::empty());
        let worker = Arc::new(ExportWorker { queue, collector, exported, failed, dropped });
        let exporter = Self { queue: sender, worker };
        exporter.reconfigure(settings);
        exporter
    }

    pub fn task(&self) -> Task {
        let worker = Arc::clone(&self.worker);
        Task::new("trace_export", move || Arc::clone(&worker).run())
    }

    /// When tracing is switched off, the last collector is kept for the calls that are in flight.
    pub fn reconfigure(&self, settings: Option<&Traces>) {
        if let Some(settings) = settings.cloned() {
            let client = Client::new(&settings.address);
            self.worker.collector.store(Some(Arc::new(Collector { settings, client })));
        }
    }

    /// Sends what is queued, and gives up if that takes long.
    pub async fn flush(&self) {
        let (done, finished) = oneshot::channel();
        let flushed = async {
            let _ = self.queue.send(Item::Flush(done)).await;
            let _ = finished.await;
        };
        if clock::before(clock::now() + FLUSH_TIMEOUT, flushed).await.is_none() {
            tracing::warn!("the last spans were not exported in time");
        }
    }

    /// Queues a span without waiting. If the queue is full, the span is counted and dropped.
    pub(super) fn enqueue(&self, span: &Span) {
        match self.queue.try_reserve() {
            Ok(permit) => permit.send(Item::Span(span.encode_to_vec().into())),
            Err(_) => self.worker.dropped.inc(),
        }
    }
}

impl ExportWorker {
    async fn run(self: Arc<Self>) {
        let (mut items, mut is_failing) = (self.queue.lock().await, false);
        while let Some(first) = items.recv().await {
            let (batch, _flush) = next_batch(first, &mut items).await;
            if batch.is_empty() {
                continue;
            }
            let (size, delivery) = (batch.len() as u64, self.deliver(&batch).await);
            let lost = delivery.as_ref().map_or(size, |rejected| size.min(*rejected));
            self.exported.inc_by(size - lost);
            self.failed.inc_by(lost);
            // An outage is logged once, however long it lasts.
            match (std::mem::replace(&mut is_failing, delivery.is_err()), delivery) {
                (false, Err(error)) => tracing::warn!(%error, "spans cannot be exported"),
                (true, Ok(_)) => tracing::info!("spans are exported again"),
                _ => {}
            }
        }
    }

    /// Returns how many of the spans the collector rejected.
    async fn deliver(&self, batch: &[Bytes]) -> Result<u64, ClientError> {
        let body = BACKOFF.deliver(|| self.post(batch)).await?.into_body();
        let due = clock::now() + DELIVERY_TIMEOUT;
        let body = clock::before(due, Limited::new(body, MAX_REPLY).collect()).await;
        Ok(body.and_then(Result::ok).map_or(0, |body| otlp::rejected(&body.to_bytes())))
    }

    async fn post(&self, batch: &[Bytes]) -> Result<Response<Incoming>, ClientError> {
        // Spans are only made once a collector is configured, and it is never removed.
        let collector = self.collector.load_full().ok_or(ClientError::Broken)?;
        let Traces { target, headers, service_name, .. } = &collector.settings;
        let mut request = Request::new(otlp::request(service_name, batch.to_vec()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = target.clone();
        *request.headers_mut() = headers.clone();
        let headers = request.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        collector.client.send(request).await
    }
}

/// A batch ends when it is full, when its first span has waited long enough, or at a flush.
async fn next_batch(
    first: Item,
    items: &mut mpsc::Receiver<Item>,
) -> (Vec<Bytes>, Option<oneshot::Sender<()>>) {
    let (mut batch, mut next, due) = (Vec::new(), Some(first), clock::now() + BATCH_DELAY);
    while let Some(item) = next {
        match item {
            Item::Span(span) => batch.push(span),
            Item::Flush(done) => return (batch, Some(done)),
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
const BATCH_DELAY: Duration = Duration::from_millis(500);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const BACKOFF: Backoff = Backoff {
    attempts: 3,
    first_delay: Duration::from_millis(500),
    factor: 4,
    max_delay: Duration::from_secs(30),
    // These are the only ones that OTLP lets a client retry.
    retries_status: |status| matches!(status, 429 | 502..=504),
};
