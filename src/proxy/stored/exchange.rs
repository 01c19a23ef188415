//! Sends a request about a stored object to its upstream, as often as is safe.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, header};

use crate::config;
use crate::dialect::stored::Resource;
use crate::dialect::{Class, ProviderError};
use crate::error::{Reason, Refusal};
use crate::proxy::context::RequestContext;
use crate::proxy::deadline::Deadline;
use crate::proxy::headers::{self, Destination, Forwarded, KeyOwner};
use crate::resilience::health::{FailureKind, Report};
use crate::resilience::{Failed, Readiness, RetryPolicy};
use crate::runtime::clock;
use crate::runtime::memory::Purpose;
use crate::telemetry::{AttemptSpan, Decision, DecisionReason, Details};
use crate::transport::encoding::Encoding;
use crate::transport::{ConnectError, Payload, Reply};
use crate::upstream::{
    ANY_MODEL, AttemptPermit, Executor, Failure, Step, TargetRef, Timeout, Upstream,
};

pub(super) struct Exchange<'a> {
    pub context: &'a RequestContext,
    /// An index into the config's upstreams.
    pub upstream: usize,
    pub forwarded: Forwarded,
    pub key: KeyOwner,
    pub deadline: Deadline,
}

/// A request, as the upstream gets it.
pub(super) struct Sent<'a> {
    pub method: Method,
    pub resource: &'a Resource,
    pub parameters: Vec<(String, String)>,
    /// Set if the body is not JSON.
    pub content_type: Option<&'a HeaderValue>,
    pub body: Bytes,
    pub may_stream: bool,
}

pub(super) enum Received {
    /// It has only the headers that the client gets.
    Whole(http::Response<Bytes>),
    Events(Box<OpenStream>),
}

/// A reply whose events are yet to be read, and its slot at the upstream.
pub(super) struct OpenStream {
    pub reply: Reply,
    pub permit: AttemptPermit,
}

/// What one attempt came to.
struct Attempted {
    received: Result<Received, Failure>,
    report: Report,
    was_sent: bool,
}

impl<'a> Sent<'a> {
    pub fn bare(method: Method, resource: &'a Resource, parameters: Vec<(String, String)>) -> Self {
        Self {
            method,
            resource,
            parameters,
            content_type: None,
            body: Bytes::new(),
            may_stream: false,
        }
    }
}

impl Exchange<'_> {
    pub fn settings(&self) -> &config::Upstream {
        &self.context.snapshot.config.upstreams[self.upstream]
    }

    /// Returns the first reply that is no failure, or else the last. A write goes out at most once.
    pub async fn send(&self, sent: &Sent<'_>) -> Result<Received, Refusal> {
        let (context, is_write) = (self.context, !sent.method.is_safe());
        if let Some(why) = &self.settings().disabled {
            return Err(self.unanswered(false, why));
        }
        let upstream = &context.snapshot.upstreams[self.upstream];
        let mut executor = Executor::new(
            &context.gateway.store,
            context.owner(),
            [TargetRef { upstream, model: ANY_MODEL, scope: None }],
            [0],
            // These requests get no keep-alives, so they do not wait out an outage.
            RetryPolicy { wait: Duration::ZERO, ..context.snapshot.config.retry },
            0,
            self.deadline.last_start(),
        );
        let (mut last, mut attempts) = (None::<Attempted>, 0);
        loop {
            match executor.next() {
                Step::Try(wanted) => {
                    let Some(permit) = executor.acquire(wanted).await else { continue };
                    attempts += 1;
                    self.record_retry(last.take(), attempts);
                    let attempted = last.insert(self.attempt(permit, sent).await);
                    let Report::Failure { retry_after, .. } = attempted.report else { break };
                    if (is_write && attempted.was_sent)
                        || matches!(attempted.received, Err(Failure::TimedOut(_)))
                    {
                        break;
                    }
                    executor.failed(0, Failed { retry_after, ..Failed::default() });
                }
                Step::Wait(wait) => executor.wait(wait).await,
                Step::RetryBudgetSpent(_) | Step::GiveUp => break,
                Step::OutOfTime => return Err(self.deadline.refusal()),
            }
        }
        let refusal = match last {
            Some(Attempted { received: Ok(received), .. }) => return Ok(received),
            Some(Attempted { received: Err(failure), was_sent, .. }) => {
                self.unanswered(is_write && was_sent && failure.error().is_none(), failure)
            }
            None => self.unanswered(
                false,
                "its circuit breaker is open, or it has no room for another call",
            ),
        };
        let now = clock::now();
        Err(match executor.readiness(0, false, now) {
            Readiness::Paused { until, .. } if refusal.retry_after.is_some() => {
                refusal.retry_after(until.duration_since(now))
            }
            _ => refusal,
        })
    }

    /// The error for a request with no usable reply. `may_have_acted` is for a write that went out.
    pub fn unanswered(&self, may_have_acted: bool, why: impl Display) -> Refusal {
        let name = &self.settings().name;
        if may_have_acted {
            let message = format!(
                "The outcome is unknown: the request was sent to `{name}`, but {why}. It has not \
                 been sent again. Check whether it took effect before you repeat it."
            );
            return Refusal::new(Reason::OutcomeUnknown, message);
        }
        let message = format!("The upstream `{name}` could not answer: {why}. Try again shortly.");
        Refusal::new(Reason::UpstreamsUnavailable, message)
    }

    fn record_retry(&self, failed: Option<Attempted>, attempt: u32) {
        let reason = match failed.map(|it| it.received) {
            None => return,
            Some(Err(failure)) => failure.reason(),
            Some(Ok(_)) => DecisionReason::Provider(Class::Transient),
        };
        let upstream = Some(&*self.settings().name);
        let details = Details { upstream, attempt: Some(attempt), ..Details::default() };
        self.context.record(Decision::Retried, reason, details);
    }

    async fn attempt(&self, mut permit: AttemptPermit, sent: &Sent<'_>) -> Attempted {
        let settings = self.settings();
        let mut span = self.context.trace.as_ref().map(|it| AttemptSpan::for_service(it, settings));
        let timeout = Timeout(settings.timeouts.unstreamed, "unstreamed");
        let exchange = async {
            let mut request = self.request(sent)?;
            span.as_ref().inspect(|span| span.propagate(request.headers_mut()));
            let mut reply = permit.send(request, timeout, |_| {}).await?;
            span.iter_mut().for_each(|span| span.read_status(reply.status));
            let body = match sent.may_stream && is_stream(&reply) {
                true => None,
                false => Some(self.read(&mut reply).await?),
            };
            Ok((reply, body))
        };
        let replied = clock::before(clock::now() + timeout.0, exchange).await;
        let replied = replied.unwrap_or(Err(Failure::TimedOut(timeout.1)));

        let (report, was_sent) = (classify(&replied, &permit.upstream), permit.sent_at().is_some());
        let error = replied.as_ref().err();
        permit.report(
            report,
            error.map(Failure::to_string),
            &Default::default(),
            Default::default(),
        );
        if let Some(span) = span {
            span.end(match &replied {
                Ok((reply, _)) => (reply.status.as_u16() >= 400).then(|| reply.status.as_str()),
                Err(failure) => Some(failure.reason().as_str()),
            });
        }
        let received = replied.and_then(|(reply, body)| match body {
            Some(body) => self.relayed(&reply, body).map(Received::Whole),
            None => Ok(Received::Events(Box::new(OpenStream { reply, permit }))),
        });
        Attempted { received, report, was_sent }
    }

    fn request(&self, sent: &Sent<'_>) -> Result<http::Request<Payload>, Failure> {
        let (upstream, api) = (self.settings(), sent.resource.api);
        let in_cloud =
            upstream.cloud.as_ref().and_then(|it| it.base_of_objects(&upstream.base_path, api));
        let usual = || [&upstream.base_path, api.dialect().path_prefix(&upstream.quirks)].concat();
        let mut path = in_cloud.unwrap_or_else(usual);
        sent.resource.write_path(&mut path);
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&sent.parameters).finish();
        let query = Some(&*query).filter(|it| !it.is_empty());
        let to = Destination { upstream, api, path, query, owner: self.key };
        let body = Vec::from_iter((!sent.body.is_empty()).then(|| sent.body.clone()));
        let request = self.forwarded.request(to, sent.method.clone(), body.into());
        let mut request =
            request.ok_or_else(|| ConnectError::Network("its URL is not valid".into()))?;
        if let Some(content_type) = sent.content_type {
            request.headers_mut().insert(header::CONTENT_TYPE, content_type.clone());
        }
        // Some servers refuse a POST that does not state its length.
        if sent.method == Method::POST && sent.body.is_empty() {
            request.headers_mut().insert(header::CONTENT_LENGTH, 0.into());
        }
        Ok(request)
    }

    async fn read(&self, reply: &mut Reply) -> Result<Bytes, Failure> {
        let limit = self.context.snapshot.config.limits.reply_body;
        let mut buffer = self.context.memory.buffer(Purpose::Reply, limit);
        reply.read_to_end(&mut buffer).await?;
        let body = buffer.take();
        Ok(match Encoding::of(&reply.headers).map_err(|_| Failure::Garbled)? {
            Some(encoding) => encoding.decode(body, buffer).await?,
            None => body,
        })
    }

    /// An error about the gateway's own account is not for the client, and can quote part of its key.
    fn relayed(&self, reply: &Reply, body: Bytes) -> Result<http::Response<Bytes>, Failure> {
        if !reply.status.is_success() && self.key != KeyOwner::Caller {
            let error = ProviderError::from_reply(
                reply.status.as_u16(),
                &reply.headers,
                &body,
                clock::wall(),
            );
            if matches!(error.class, Class::BadKey | Class::OutOfCredit) {
                return Err(Failure::provider(*error, None));
            }
        }
        let mut response = http::Response::new(body);
        (*response.status_mut(), *response.headers_mut()) =
            (reply.status, headers::relayed(&reply.headers));
        if let Some(name) = reply.headers.get(header::CONTENT_DISPOSITION) {
            response.headers_mut().insert(header::CONTENT_DISPOSITION, name.clone());
        }
        Ok(response)
    }
}

fn is_stream(reply: &Reply) -> bool {
    let kind = reply.headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    reply.status == 200 && kind.to_ascii_lowercase().starts_with(b"text/event-stream")
}

/// A refusal may be about these paths alone, as with a key that may not use files or their own rate
/// limit. So none counts against the breaker, which model calls share.
fn classify(replied: &Result<(Reply, Option<Bytes>), Failure>, upstream: &Upstream) -> Report {
    match replied {
        Ok((reply, _)) => match reply.status.as_u16() {
            ..400 => Report::Success,
            500 | 502.. => Report::Failure { kind: FailureKind::Provider, retry_after: None },
            _ => Report::Neutral,
        },
        Err(Failure::Overflow(_) | Failure::Unreachable(ConnectError::Exhausted)) => {
            Report::Neutral
        }
        Err(failure) => failure.report(upstream),
    }
}
