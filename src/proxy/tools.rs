//! Applies the rules about tools to one call: its envelope's list, its wind-down, and loops.

use super::intake;
use super::trail::Trail;
use crate::api::{Masked, Operation, Request, Screen};
use crate::budget::Latitude;
use crate::buffers::{Overflow, Purpose};
use crate::escalation::{Matter, Priority};
use crate::policy::{LoopAction, Mask};
use crate::refusal::{Reason, Refusal};
use crate::telemetry::{Decision, Details};

/// Takes out what the envelope's `tools` leaves out. Insisting on such a tool is refused.
pub(super) async fn restrict(trail: &Trail, request: &mut Request) -> Result<(), Refusal> {
    let mask = mask(trail, Latitude::Full);
    if mask.permits_all() || request.endpoint.operation != Operation::Generate {
        return Ok(());
    }
    let Some(masked) = request.masked(&mask, false) else { return Ok(()) };
    if let Some(name) = &masked.forced {
        let message = format!(
            "The request forces the tool `{name}`, which this workflow's envelope does not allow. Do not retry."
        );
        trail.enforce(Refusal::new(Reason::ToolForbidden, message).at_limit("tools"))?;
    }
    Box::pin(replace(trail, request, &mask, masked)).await.map_err(intake::overflow)
}

/// If the request ends in a loop that is to stop the workflow, how many calls that loop took.
pub(super) fn find_loop(trail: &Trail, request: &Request) -> Option<u64> {
    let policy = &trail.snapshot.config.loops;
    let is_watched = trail.claims.is_some() && request.endpoint.operation == Operation::Generate;
    let cycle = is_watched.then(|| policy.cycle(request.tool_uses()))??;
    if policy.action == LoopAction::Observe {
        let details = Details { limit: Some("loops"), calls: Some(cycle), ..Details::default() };
        trail.record(Decision::Observed, Reason::LoopDetected.as_str(), details);
        Matter::new(Reason::LoopDetected.as_str(), Priority::Low, trail.claims.as_deref())
            .report_later(&trail.gateway);
        return None;
    }
    Some(policy.repeats as u64)
}

/// The end of a call whose answer held forbidden calls and no other.
pub(super) fn forbidden(mask: &Mask, screen: &Screen) -> Refusal {
    let name: String = screen.forbidden().next().unwrap_or_default().chars().take(64).collect();
    let is_listed = Mask { latitude: Latitude::Full, ..mask.clone() }.permits(&name);
    let limit = if is_listed { mask.cause() } else { "tools" };
    let message = format!(
        "The model called the tool `{name}`, which this workflow may not use now ({limit}). Do not retry."
    );
    Refusal::new(Reason::ToolForbidden, message).at_limit(limit)
}

pub(super) fn mask(trail: &Trail, latitude: Latitude) -> Mask {
    let allowed = trail.claims.as_ref().and_then(|claims| claims.tools.clone());
    Mask { allowed, latitude, read_only: trail.snapshot.config.read_only.clone() }
}

/// The masked body becomes the request, from which every attempt is then built.
pub(super) async fn replace(
    trail: &Trail,
    request: &mut Request,
    mask: &Mask,
    masked: Masked,
) -> Result<(), Overflow> {
    let observes = trail.snapshot.config.envelope.observes;
    let decision = if observes { Decision::Observed } else { Decision::Masked };
    let reason = if masked.removed.is_empty() { "stale_history" } else { mask.cause() };
    trail.record(decision, reason, Details { tools: Some(&masked.removed), ..Details::default() });
    if observes {
        return Ok(());
    }
    let mut body = trail.gateway.buffers.buffer(Purpose::Request, usize::MAX);
    masked.body.iter().try_for_each(|piece| body.extend(piece))?;
    let endpoint = request.endpoint.clone();
    let parsed =
        intake::sized_work(body.len(), move || Request::parse(endpoint, body.take())).await;
    // Only a limit on the size of a document can reject what was valid before.
    let has_lost_tools = request.has_lost_tools || !masked.removed.is_empty();
    *request = parsed.map_err(|_| Overflow::Body)?;
    request.has_lost_tools = has_lost_tools;
    Ok(())
}
