//! Applies the rules about tools to one call: its envelope's list, its wind-down, and loops.

use super::context::RequestContext;
use crate::budget::ToolAccess;
use crate::config::Priority;
use crate::dialect::{Masked, Operation, Request, ToolCallFilter};
use crate::error::{Reason, Refusal};
use crate::policy::{Cycle, LoopAction, Mask};
use crate::runtime::memory::{Overflow, Purpose};
use crate::runtime::offload;
use crate::telemetry::{Decision, DecisionReason, Details};
use crate::tickets::Incident;

/// Takes out what the envelope's `tools` leaves out. Insisting on such a tool is refused.
pub(super) async fn restrict(
    context: &RequestContext,
    request: &mut Request,
) -> Result<(), Refusal> {
    let mask = mask(context, ToolAccess::Full);
    if mask.permits_all() || request.endpoint.operation != Operation::Generate {
        return Ok(());
    }
    let Some(masked) = request.masked(&mask, false) else { return Ok(()) };
    if let Some(name) = &masked.forced {
        let message = format!(
            "The request forces the tool `{name}`, which this workflow's envelope does not \
             allow. Do not retry. Only the tools in its `tools` list are allowed."
        );
        context.enforce(Refusal::new(Reason::ToolForbidden, message).at_limit("tools"))?;
    }
    Box::pin(replace(context, request, (&mask, false), masked)).await.map_err(Refusal::from)
}

/// If the request ends in a loop that is to stop the workflow, how many calls that loop took,
/// and the tools that it repeats.
pub(super) fn find_loop(context: &RequestContext, request: &Request) -> Option<(u64, Vec<String>)> {
    let policy = &context.snapshot.config.loops;
    let is_watched = context.has_workflow() && request.endpoint.operation == Operation::Generate;
    let Cycle { calls, tools } = is_watched.then(|| policy.cycle(request.tool_uses()))??;
    if policy.action == LoopAction::Observe {
        let details = Details {
            limit: Some("loops"),
            calls: Some(calls),
            tools: Some(&tools),
            ..Details::default()
        };
        context.record(Decision::Observed, Reason::LoopDetected, details);
        let incident =
            Incident::new(Reason::LoopDetected.into(), Priority::Low, context.claims.as_deref());
        context.gateway.tickets().report_later(Incident { tools, ..incident });
        return None;
    }
    Some((policy.repeats as u64, tools))
}

/// What removes forbidden tool calls from a reply to `request`, if any call could be forbidden.
pub(super) fn call_filter(
    context: &RequestContext,
    request: &Request,
    access: ToolAccess,
) -> Option<Box<ToolCallFilter>> {
    let (mask, endpoint) = (mask(context, access), &request.endpoint);
    let is_needed =
        !mask.permits_all() && endpoint.operation == Operation::Generate && !context.observes();
    is_needed.then(|| Box::new(ToolCallFilter::new(request.client_api, mask)))
}

/// The end of a call whose answer held forbidden calls and no other.
pub(super) fn forbidden((mask, is_low): (&Mask, bool), tool: &str) -> Refusal {
    let name: String = tool.chars().take(64).collect();
    let is_listed = Mask { tool_access: ToolAccess::Full, ..mask.clone() }.permits(&name);
    let limit = match is_listed {
        true if is_low => "wind_down",
        true => mask.tool_access.claim(),
        false => "tools",
    };
    let why = match is_listed {
        true => "The budget is nearly spent. An operator can add to it with `fuseline grant`",
        false => "Only the tools in the envelope's `tools` list are allowed",
    };
    let message = format!(
        "The model called the tool `{name}`, which this workflow may not use now ({limit}). Do \
         not retry. {why}."
    );
    Refusal::new(Reason::ToolForbidden, message).at_limit(limit)
}

pub(super) fn mask(context: &RequestContext, tool_access: ToolAccess) -> Mask {
    let allowed = context.claims.as_ref().and_then(|claims| claims.tools.clone());
    Mask { allowed, tool_access, read_only: context.snapshot.config.read_only.clone() }
}

/// The masked body becomes the request, from which every attempt is then built. `is_low` says that
/// the mask is due to tokens or dollars running out.
pub(super) async fn replace(
    context: &RequestContext,
    request: &mut Request,
    (mask, is_low): (&Mask, bool),
    masked: Masked,
) -> Result<(), Overflow> {
    let observes = context.observes();
    let decision = if observes { Decision::Observed } else { Decision::Masked };
    let reason = if masked.removed.is_empty() {
        DecisionReason::StaleHistory
    } else if is_low {
        context.gateway.metrics.wound_down_calls.inc_by((!observes).into());
        DecisionReason::WindDown
    } else {
        DecisionReason::Tools(mask.tool_access)
    };
    context.record(
        decision,
        reason,
        Details { tools: Some(&masked.removed), ..Details::default() },
    );
    if observes {
        return Ok(());
    }
    let mut body = context.memory.buffer(Purpose::Request, usize::MAX);
    masked.body.iter().try_for_each(|piece| body.extend(piece))?;
    let endpoint = request.endpoint.clone();
    let parsed = offload(body.len(), move || Request::parse(endpoint, body.take())).await;
    // Only a limit on the size of a document can reject what was valid before.
    let has_lost_tools = request.has_lost_tools || !masked.removed.is_empty();
    let (client_api, options) = (request.client_api, request.options);
    *request = parsed.map_err(|_| Overflow::Body)?;
    (request.client_api, request.options) = (client_api, options);
    request.has_lost_tools = has_lost_tools;
    Ok(())
}
