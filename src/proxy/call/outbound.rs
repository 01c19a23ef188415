//! The request of one attempt. It is built from the client's request and one target's config alone,
//! never from an earlier attempt.

use bytes::Bytes;
use http::Method;

use super::Call;
use super::targets::Candidate;
use crate::api::{Api, Dropped, Edits, Endpoint, Operation, Provenance};
use crate::buffers::Purpose;
use crate::clock;
use crate::proxy::failure::Failure;
use crate::proxy::headers::Destination;
use crate::telemetry::{Decision, Details};
use crate::translate::{Heading, Translated, Translator};
use crate::upstream::{ConnectError, Payload};
use crate::wire::json::quote;

/// What was settled about an attempt before it was reserved.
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
    /// `granted` is the most output that the budget allows, if it bounds it.
    pub fn finish(
        self,
        call: &Call,
        candidate: &Candidate<'_>,
        granted: Option<u64>,
    ) -> Result<Outbound, Failure> {
        let (request, settings) = (&call.admitted.request, candidate.settings);
        let output_cap = clamp(call, candidate, granted);
        let (endpoint, body, translator, dropped) = match self.translated.zip(candidate.translation)
        {
            None => {
                let edits = Edits {
                    model: candidate.model,
                    output_cap,
                    quirks: &settings.quirks,
                    is_substitute: candidate.circumstances.model_is_ours,
                    provenance: self.provenance,
                };
                let mut dropped = Dropped::default();
                (&request.endpoint, request.edited(&edits, &mut dropped), None, dropped)
            }
            Some((translated, target)) => {
                let Translated { body, dropped, terms } = *translated;
                let body = call
                    .trail
                    .gateway
                    .buffers
                    .buffer(Purpose::Request, usize::MAX)
                    .adopt(body.into_bytes())?;
                let default = call.trail.snapshot.config.envelope.default_output_cap;
                let required = (target.api == Api::Messages)
                    .then(|| candidate.wanted_output(request, default));
                let cap = output_cap.or(request.options.output_cap).or(required);
                let ending =
                    Bytes::from(target.ending(cap.map(|cap| cap.max(candidate.smallest_cap()))));
                let translator = Translator::new(target.api, terms, heading(call, candidate));
                (
                    &Endpoint::generation(target.api),
                    vec![body, ending],
                    Some(Box::new(translator)),
                    dropped,
                )
            }
        };

        let mut path = settings.base_path.clone();
        if endpoint.api == Api::Chat {
            path.push_str(&settings.quirks.chat_path);
        }
        let query = endpoint.write_path(candidate.model, &mut path);
        let to = Destination {
            upstream: settings,
            api: endpoint.api,
            path,
            query,
            owner: candidate.circumstances.key,
        };
        let request = call.admitted.forwarded.request(to, Method::POST, body.into());
        let mut request = request.ok_or_else(|| {
            Failure::Unreachable(ConnectError::Network("its URL is not valid".into()))
        })?;
        candidate.upstream.pool.address_to(&mut request);
        Ok(Outbound { request, translator, dropped })
    }
}

/// The cap that replaces the client's, if one does.
fn clamp(call: &Call, candidate: &Candidate<'_>, granted: Option<u64>) -> Option<u64> {
    let request = &call.admitted.request;
    // A maximum lowers the client's cap, and is no reason to add one. The price table's may be out
    // of date, so against a caller who chose the model it acts only through a grant.
    let maximum = match candidate.circumstances.model_is_ours || candidate.translation.is_some() {
        true => candidate.max_output_tokens,
        false => candidate.target.max_output_tokens,
    };
    let output_cap = granted
        .or(maximum.filter(|_| request.options.output_cap.is_some()))
        .filter(|cap| request.exceeds(*cap));
    if output_cap.is_some() && request.endpoint.operation == Operation::Generate {
        let reason =
            if output_cap == candidate.max_output_tokens { "target_maximum" } else { "budget" };
        call.trail.record(Decision::Clamped, reason, Details { output_cap, ..candidate.details() });
    }
    output_cap
}

fn heading(call: &Call, candidate: &Candidate<'_>) -> Heading {
    Heading {
        id: call.trail.id.to_string(),
        model: quote(candidate.model),
        created: clock::wall().millis() / 1000,
    }
}
