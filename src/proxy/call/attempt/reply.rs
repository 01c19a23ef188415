//! Reads a reply that is not a stream, whether an answer or an error, and makes it the client's.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::Attempt;
use crate::api::{ProviderError, Signal};
use crate::buffers::{Buffer, Overflow, Purpose};
use crate::proxy::call::Answer;
use crate::proxy::failure::{Failure, Rejection};
use crate::proxy::intake::{self, DecodeError, Encoding};
use crate::proxy::{headers, respond};
use crate::upstream::Reply;
use crate::wire::json::{Document, SyntaxError};
use crate::{clock, translate};

impl Attempt<'_> {
    pub(super) async fn read_answer(&mut self, mut reply: Reply) -> Result<Answer, Failure> {
        let body = self.read_body(&mut reply, self.buffer()).await?;
        let text = body.clone();
        let signal = match intake::sized_work(body.len(), move || Document::parse(text)).await {
            Ok(json) => {
                self.call.trail.trace(|it| it.read_reply(json.root()));
                self.reader.read_reply(self.operation(), json.root())
            }
            Err(SyntaxError::TooLarge | SyntaxError::TooDeep) => return Err(Overflow::Body.into()),
            Err(_) => Signal::Garbled,
        };
        match signal {
            Signal::End => {
                if self.operation().spends_tokens() {
                    self.confirm();
                }
                let body = self.passage.whole(body, self.usage(), self.buffer())?;
                self.check_calls()?;
                self.succeed();
                Ok(Answer::Whole(self.response(&reply, body).map(respond::whole)))
            }
            Signal::Error(error) => {
                Err(Failure::provider(*error, Some(self.response(&reply, body))))
            }
            Signal::Unfinished => Err(Failure::Cut),
            _ => Err(Failure::Garbled),
        }
    }

    /// Puts an error into the client's API, or else takes any forbidden call out of it.
    pub(super) fn prepare_to_relay(&mut self, rejection: &mut Rejection) {
        let (client, earlier) = (self.call.admitted.request.endpoint.api, rejection.reply.take());
        if self.candidate.translation.is_none() {
            rejection.reply = earlier.and_then(|reply| {
                let (head, body) = reply.into_parts();
                Some(http::Response::from_parts(
                    head,
                    self.passage.screened(body, self.buffer()).ok()?,
                ))
            });
            return;
        }
        translate::error::reword(client, &mut rejection.error);
        let (status, body) = translate::error::reply(&rejection.error);
        let mut reply = http::Response::new(body.to_string().into());
        *reply.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
        *reply.headers_mut() = earlier
            .map_or_else(|| self.reply_headers(&HeaderMap::new()), |it| it.into_parts().0.headers);
        rejection.reply = Some(reply);
    }

    /// The status alone is enough to go on, so a body that is slow, huge or broken is done without.
    pub(super) async fn read_error(&mut self, mut reply: Reply) -> Failure {
        let buffer = self.call.trail.gateway.buffers.buffer(Purpose::Reply, MAX_ERROR_BODY);
        let timeouts = &self.candidate.settings.timeouts;
        let due = clock::now() + timeouts.connect.min(timeouts.headers).min(timeouts.unstreamed);
        let body =
            clock::before(due, self.read_body(&mut reply, buffer)).await.and_then(Result::ok);

        let text = body.as_deref().unwrap_or_default();
        let mut error =
            ProviderError::from_reply(reply.status.as_u16(), &reply.headers, text, clock::wall());
        error.weigh(self.input_tokens);
        Failure::provider(*error, body.map(|body| self.response(&reply, body)))
    }

    async fn read_body(&mut self, reply: &mut Reply, mut buffer: Buffer) -> Result<Bytes, Failure> {
        let announced =
            reply.headers.get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        buffer.expect(announced.unwrap_or(0))?;
        while let Some(chunk) = reply.next_chunk().await.map_err(|_| Failure::Reset)? {
            buffer.extend(&chunk)?;
        }
        let body = buffer.take();
        // Some servers compress although they were asked not to.
        match Encoding::of(&reply.headers).map_err(|_| Failure::Garbled)? {
            None => Ok(body),
            Some(encoding) => match encoding.decode(body, buffer).await {
                Ok(decoded) => Ok(decoded),
                Err(DecodeError::Corrupt) => Err(Failure::Garbled),
                Err(DecodeError::Overflow(overflow)) => Err(overflow.into()),
            },
        }
    }

    pub fn response(&self, reply: &Reply, body: Bytes) -> http::Response<Bytes> {
        let mut response = http::Response::new(body);
        *response.status_mut() = reply.status;
        *response.headers_mut() = self.reply_headers(&reply.headers);
        response
    }

    /// The headers of a reply that comes from this target.
    pub fn reply_headers(&self, upstream: &HeaderMap) -> HeaderMap {
        let mut headers = headers::relayed(upstream);
        let is_fallback = self.candidate.circumstances.is_fallback;
        headers.insert(headers::UPSTREAM, headers::text(&self.candidate.settings.name));
        headers.insert(headers::MODEL, headers::text(self.candidate.model));
        headers.insert(
            headers::FALLBACK,
            HeaderValue::from_static(if is_fallback { "true" } else { "false" }),
        );
        if self.candidate.translation.is_some() {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        self.call.describe(&mut headers);
        headers
    }

    pub fn buffer(&self) -> Buffer {
        let trail = &self.call.trail;
        trail.gateway.buffers.buffer(Purpose::Reply, trail.snapshot.config.limits.reply_body)
    }
}

const MAX_ERROR_BODY: usize = 1 << 20;
