//! The request of one attempt. It is built from the client's request and one target's config alone,
//! never from an earlier attempt.

use bytes::Bytes;
use http::{HeaderValue, Method, header};

use super::admit::Admitted;
use super::demand::ToolLimits;
use super::targets::Candidate;
use crate::dialect::cloud::BETA;
use crate::dialect::translate::{ResponseMetadata, Translated, Translator};
use crate::dialect::{Dropped, Edits, Endpoint, Provenance, Request};
use crate::proxy::context::RequestContext;
use crate::proxy::headers::Destination;
use crate::runtime::clock;
use crate::runtime::memory::Purpose;
use crate::transport::{ConnectError, Payload};
use crate::upstream::Failure;
use crate::wire::json::{Document, quote};

/// What was decided about an attempt before it was reserved.
pub(super) struct Draft {
    /// Present if the target is reached by translation.
    pub translated: Option<Box<Translated>>,
    pub provenance: Provenance,
}

pub(super) struct Outbound {
    pub request: http::Request<Payload>,
    pub translator: Option<Box<Translator>>,
    pub dropped: Dropped,
}

impl Draft {
    /// Brings a translation up to date with a request that has changed since.
    pub fn translate_again(
        &mut self,
        candidate: &Candidate<'_>,
        request: &Request,
    ) -> Result<(), Failure> {
        if let Some(target) = candidate.translation {
            let translated = target.translate(request);
            self.translated =
                Some(Box::new(translated.map_err(|why| Failure::Inexpressible(why.into()))?));
        }
        Ok(())
    }

    /// `output_cap` is the cap that replaces the client's, if one does.
    pub fn finish(
        self,
        context: &RequestContext,
        admitted: &Admitted,
        candidate: &Candidate<'_>,
        output_cap: Option<u64>,
        tool_limits: ToolLimits,
    ) -> Result<Outbound, Failure> {
        let (request, settings) = (&admitted.request, candidate.settings);
        let betas = self.translated.as_ref().map(|it| it.betas.join(",")).unwrap_or_default();
        let (endpoint, body, translator, mut dropped) = match self
            .translated
            .zip(candidate.translation)
        {
            None => {
                let edits = Edits {
                    model: candidate.model,
                    output_cap,
                    max_tool_uses: tool_limits.max_uses,
                    tool_output_cap: tool_limits.advisor_cap,
                    quirks: &settings.quirks,
                    is_substitute: candidate.role.model_is_ours,
                    provenance: self.provenance,
                };
                let mut dropped = Dropped::default();
                let body = match candidate.call(request, &request.endpoint).has_model_only_in_path()
                {
                    true => request.edited_but_for_model(&edits, &mut dropped),
                    false => request.edited(&edits, &mut dropped),
                };
                (&request.endpoint, body, None, dropped)
            }
            Some((translated, target)) => {
                let Translated { body, dropped, terms, deferred, .. } = *translated;
                let body =
                    context.memory.buffer(Purpose::Request, usize::MAX).adopt(body.into_bytes())?;
                let cap = output_cap.or(request.options.output_cap);
                let ending = Bytes::from(
                    target.ending(&deferred, cap.map(|cap| cap.max(candidate.smallest_cap()))),
                );
                let translator = Translator::new(target.api, terms, metadata(context, candidate));
                (
                    &Endpoint::generation_by(target.api, candidate.model, request.streams),
                    vec![body, ending],
                    Some(Box::new(translator)),
                    dropped,
                )
            }
        };

        admitted.dropped.names().iter().for_each(|name| dropped.add(name));
        let mut request =
            address(context, admitted, candidate, (endpoint, body), &betas, &mut dropped)?;
        if let Some(upload) = &admitted.request.upload {
            request.headers_mut().insert(header::CONTENT_TYPE, upload.content_type());
        }
        Ok(Outbound { request, translator, dropped })
    }
}

/// A health check's `request`, as the target takes it.
pub(super) fn health_check(
    context: &RequestContext,
    admitted: &Admitted,
    candidate: &Candidate<'_>,
    request: &Request,
    output_cap: u64,
) -> Result<Outbound, Failure> {
    let edits = Edits {
        model: candidate.model,
        output_cap: Some(output_cap),
        max_tool_uses: None,
        tool_output_cap: None,
        quirks: &candidate.settings.quirks,
        is_substitute: false,
        provenance: Provenance::default(),
    };
    let mut dropped = Dropped::default();
    let body = request.edited(&edits, &mut dropped);
    let request =
        address(context, admitted, candidate, (&request.endpoint, body), "", &mut dropped)?;
    Ok(Outbound { request, translator: None, dropped })
}

/// Adds the target's path, its key and the headers that it may see, and gives the body its cloud's form.
/// `betas` lists those that a translation took out of the body.
fn address(
    context: &RequestContext,
    admitted: &Admitted,
    candidate: &Candidate<'_>,
    (endpoint, mut body): (&Endpoint, Vec<Bytes>),
    betas: &str,
    dropped: &mut Dropped,
) -> Result<http::Request<Payload>, Failure> {
    let (upstream, call) = (candidate.settings, candidate.call(&admitted.request, endpoint));
    let (path, query) = call.path();
    let to = Destination { upstream, api: endpoint.api, path, query, owner: candidate.role.key };
    let mut request = (admitted.forwarded.request(to, Method::POST, Payload::default()))
        .ok_or_else(|| {
            Failure::Unreachable(ConnectError::Network("its URL is not valid".into()))
        })?;
    let has_own_betas = upstream.headers.contains_key(BETA);
    if !betas.is_empty() {
        match HeaderValue::from_str(betas).ok().filter(|_| !has_own_betas) {
            Some(list) => _ = request.headers_mut().append(BETA, list),
            None => dropped.add("anthropic_beta"),
        }
    }
    if call.needs_adapting() || !betas.is_empty() {
        let mut adapt =
            |it: &Document| call.adapt(it, request.headers_mut(), has_own_betas, dropped);
        body = match admitted.request.document_of(&body) {
            Some(unedited) => adapt(unedited),
            None => {
                let plain = context.memory.buffer(Purpose::Request, usize::MAX).join(&body)?;
                Document::parse(plain.clone()).map_or_else(|_| vec![plain], |it| adapt(&it))
            }
        };
    }
    *request.body_mut() = body.into();
    Ok(request)
}

fn metadata(context: &RequestContext, candidate: &Candidate<'_>) -> ResponseMetadata {
    ResponseMetadata {
        id: context.id.to_string(),
        model: quote(candidate.model),
        created: clock::wall().millis() / 1000,
    }
}
