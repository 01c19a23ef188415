//! Passes a service's reply on, whole or event by event.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method};

use super::{Exchange, Interrupted};
use crate::budget::Latitude;
use crate::buffers::{Overflow, Purpose};
use crate::config::ServiceKind;
use crate::proxy::failure::Failure;
use crate::proxy::once::Fate;
use crate::proxy::outlet::{self, KeepAlive, Outlet};
use crate::proxy::respond::{self, Response};
use crate::proxy::service::needs::Verdict;
use crate::proxy::service::{fields, links, mcp};
use crate::proxy::{headers, intake, tools};
use crate::refusal::{Reason, Refusal};
use crate::telemetry::{Decision, Details};
use crate::upstream::Reply;
use crate::wire::sse::{self, Event, Framer};

impl Exchange {
    pub(super) async fn relay_whole(mut self, reply: Reply, mut body: Bytes) -> Response {
        let mut said = Verdict::Inconclusive;
        if let Some(answer) = self.read_mcp(|| body.clone()).filter(|_| reply.status.is_success()) {
            said = answer.verdict;
            match answer.edited.map(|json| self.trail.gateway.buffers.adopt_reply(json.into())) {
                Some(Ok(edited)) => body = edited,
                Some(Err(overflow)) => return self.fail(intake::overflow(overflow)).await,
                None => {}
            }
        }
        self.conclude(reply.status.as_u16(), said).await;
        let mut response = Response::new(respond::whole(body));
        (*response.status_mut(), *response.headers_mut()) = (reply.status, self.headers(&reply));
        response
    }

    pub(super) async fn relay_events(
        mut self,
        mut reply: Reply,
        interrupted: Interrupted,
    ) -> Response {
        let keep_alive = KeepAlive {
            bytes: b": keep-alive\n\n",
            every: self.order.service(&self.trail).upstream.timeouts.heartbeat,
        };
        let (mut outlet, inlet) = outlet::channel(
            HeaderMap::new(),
            keep_alive,
            self.trail.snapshot.config.limits.slow_client,
        );
        outlet.open(self.headers(&reply));
        if self.order.is_write {
            self.trail.sign(Fate::Unknown);
        }
        tokio::spawn(async move {
            let departure = outlet.departure();
            let passed = tokio::select! {
                biased;
                passed = self.pass_events(&mut reply, &mut outlet) => passed.is_ok(),
                () = departure => return,
                _ = interrupted => false,
            };
            if !self.is_closed && passed {
                // An MCP stream that ends here has not brought its response.
                let said =
                    if self.order.mcp.is_some() { Verdict::Failed } else { Verdict::Inconclusive };
                self.conclude(200, said).await;
            } else if !self.is_closed {
                self.fail(Refusal::new(
                    Reason::UpstreamsUnavailable,
                    "The service's stream broke off.",
                ))
                .await;
            }
            // A stream that broke is aborted, since a service's events have no form for an error.
            if passed {
                outlet.end();
            }
        });
        inlet.response().await
    }

    async fn pass_events(&mut self, reply: &mut Reply, outlet: &mut Outlet) -> Result<(), Failure> {
        let mut framer = Framer::new(self.trail.snapshot.config.limits.event);
        let mut partial = self.trail.gateway.buffers.share(Purpose::Reply);
        while let Some(chunk) = reply.next_chunk().await.map_err(|_| Failure::Reset)? {
            framer.push(chunk);
            while let Some(frame) = framer.next_frame().map_err(|_| Overflow::Body)? {
                self.pass_event(frame, outlet).await?;
            }
            partial.resize(framer.buffered())?;
        }
        match framer.take_rest() {
            rest if rest.is_empty() => Ok(()),
            rest => self.pass_event(rest, outlet).await,
        }
    }

    /// An event counts as buffered for as long as a slow client leaves it here.
    async fn pass_event(&mut self, frame: Bytes, outlet: &mut Outlet) -> Result<(), Failure> {
        let event = self.read_event(frame).await.to_vec();
        Ok(outlet.send(self.trail.gateway.buffers.adopt_reply(event)?).await?)
    }

    async fn read_event(&mut self, frame: Bytes) -> Bytes {
        let Event::Data { data, .. } = Event::parse(&frame) else { return frame };
        let Some(answer) = self.read_mcp(|| Bytes::copy_from_slice(&data)) else { return frame };
        // The client may hang up as soon as it has its response.
        if answer.verdict != Verdict::Inconclusive && self.order.mcp.is_some() && !self.is_closed {
            self.conclude(200, answer.verdict).await;
        }
        answer.edited.map_or(frame.clone(), |json| sse::with_data(&frame, &json))
    }

    fn read_mcp(&self, json: impl FnOnce() -> Bytes) -> Option<mcp::Answer> {
        let (config, service) = (&self.trail.snapshot.config, self.order.service(&self.trail));
        let (mask, mut hidden) = (tools::mask(&self.trail, self.order.latitude), Vec::new());
        let shows = |tool: &str| {
            let may_call = mcp::is_listed(&mask, service, tool)
                && (mask.latitude == Latitude::Full || mcp::only_reads(config, service, tool));
            hidden.extend(
                (!may_call && hidden.len() < 16).then(|| tool.chars().take(64).collect::<String>()),
            );
            may_call || config.envelope.observes
        };
        let answer =
            (service.kind == ServiceKind::Mcp).then(|| mcp::Answer::read(json(), shows))?;
        if !hidden.is_empty() {
            let decision =
                if config.envelope.observes { Decision::Observed } else { Decision::Masked };
            self.trail.record(
                decision,
                mask.cause(),
                Details { tools: Some(&hidden), ..self.details() },
            );
        }
        Some(answer)
    }

    fn headers(&self, reply: &Reply) -> HeaderMap {
        let mut relayed = fields::relayed(&reply.headers, self.order.method == Method::HEAD);
        links::rewrite(self.order.service(&self.trail), &mut relayed);
        relayed.insert(headers::REQUEST_ID, self.trail.id_header());
        relayed.insert(headers::UPSTREAM, headers::text(&self.order.service(&self.trail).name));
        relayed.insert(headers::ATTEMPTS, self.attempts.into());
        if self.order.latitude != Latitude::Full && !self.trail.snapshot.config.envelope.observes {
            relayed.insert(headers::READ_ONLY, HeaderValue::from_static("true"));
        }
        relayed
    }
}
