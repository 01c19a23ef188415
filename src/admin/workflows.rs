//! The routes that mint an envelope, and that show, kill or grant more to one workflow.

use serde_json::{Map, Value, json};

use super::call::AdminCall;
use super::page::{MAX_LIMIT, Query, page};
use crate::budget::{Account, AccountId, Grant};
use crate::config::Actor;
use crate::envelope::{self, Invalid, is_name};
use crate::error::{Reason, Refusal};
use crate::gateway::Gateway;
use crate::runtime::clock;
use crate::telemetry::{Decision, DecisionReason, Details, RequestId};
use crate::tickets::Resolution;

/// Another tenant's workflow gets the answer of one that does not exist.
pub(super) fn id(actor: &Actor, tenant: &str, workflow: &str) -> Result<AccountId, Refusal> {
    let impossible = || Refusal::new(Reason::NotFound, "No workflow can have that tenant and id.");
    let id = parse_id(tenant, workflow).ok_or_else(impossible)?;
    if actor.sees(tenant) { Ok(id) } else { Err(unknown(&id)) }
}

pub(super) fn parse_id(tenant: &str, workflow: &str) -> Option<AccountId> {
    (is_name(tenant) && workflow.split('~').all(is_name)).then(|| AccountId::new(tenant, workflow))
}

pub(super) async fn mint(call: &AdminCall) -> Result<Value, Refusal> {
    let (snapshot, mut asked) = (call.gateway.snapshot(), call.body_with_tenant()?);
    let wrong = |cause: Invalid| Refusal::invalid(format!("The envelope cannot be made: {cause}."));
    let envelope = snapshot.keyring.mint(&asked).map_err(wrong)?;
    let claims = snapshot.keyring.verify(&envelope).map_err(wrong)?;
    call.gateway.store.register(&snapshot.config.chain(&claims, None, clock::wall())).await?;
    // Any other claim is its maker's own, and might be anything.
    asked.retain(|claim, _| claim.starts_with("max_") || claim == "exp");
    let id = &claims.own.id;
    call.audit("envelope.mint", id.as_str(), Some(id.tenant()), asked.into()).await;
    Ok(json!({ "envelope": envelope }))
}

pub(super) async fn status(gateway: &Gateway, id: &AccountId) -> Result<Value, Refusal> {
    let accounts = accounts(gateway, id).await?.ok_or_else(|| unknown(id))?;
    Ok(json!(gateway.status(id, &accounts).await?))
}

pub(super) async fn decisions(
    gateway: &Gateway,
    id: &AccountId,
    query: &Query,
) -> Result<Value, Refusal> {
    let (limit, after) =
        (query.limit(MAX_LIMIT)?, query.cursor(|cursor| cursor.parse::<u64>().ok())?);
    let mut entries = gateway.store.decisions(id).await?;
    if entries.is_empty() {
        status(gateway, id).await?;
    }
    entries.retain(|entry| Some(entry.seq) > after);
    Ok(page("decisions", entries, limit, |last| last.seq.to_string(), |entry| entry.record))
}

pub(super) async fn kill(call: &AdminCall, id: &AccountId) -> Result<Value, Refusal> {
    let gateway = &call.gateway;
    if gateway.store.kill(id).await? {
        record(gateway, id, Decision::Killed, Details::default()).await;
        let _ = gateway.tickets().resolve_for_workflow(id, Resolution::Deny).await;
        call.audit("workflow.kill", id.as_str(), Some(id.tenant()), json!({})).await;
    }
    status_after_change(gateway, id).await
}

pub(super) async fn grant(call: &AdminCall, id: &AccountId) -> Result<Value, Refusal> {
    let (gateway, grant) = (&call.gateway, read_grant(&call.body)?);
    if call.grant(id, grant).await? {
        let details = Details { grant: Some(grant), ..Details::default() };
        record(gateway, id, Decision::Granted, details).await;
        let _ = gateway.tickets().resolve_for_workflow(id, Resolution::Approve(grant)).await;
        call.audit("workflow.grant", id.as_str(), Some(id.tenant()), json!(grant)).await;
    }
    status_after_change(gateway, id).await
}

/// While its disk is down, the embedded store makes a change in memory alone.
async fn status_after_change(gateway: &Gateway, id: &AccountId) -> Result<Value, Refusal> {
    let mut status = status(gateway, id).await?;
    if gateway.store.peers().is_none() && !gateway.store.is_available() {
        status["unsaved"] = true.into();
    }
    Ok(status)
}

pub(super) fn read_grant(body: &Map<String, Value>) -> Result<Grant, Refusal> {
    envelope::parse_grant(body)
        .map_err(|cause| Refusal::invalid(format!("The grant is not valid: {cause}.")))
}

/// A grant or a kill survives a crash, so its decision record must be saved too.
pub(super) async fn record(
    gateway: &Gateway,
    id: &AccountId,
    decision: Decision,
    details: Details<'_>,
) {
    gateway.record((Some(id), RequestId::random()), decision, DecisionReason::Operator, details);
    // The change has been made. Reporting an error here could lead to a second grant.
    let _ = gateway.store.save_decisions(id).await;
}

/// The accounts from the root of a workflow's tree down to its own, if the workflow exists.
pub(super) async fn accounts(
    gateway: &Gateway,
    id: &AccountId,
) -> Result<Option<Vec<Account>>, Refusal> {
    let lineage = gateway.store.lineage(id).await?;
    let is_known = matches!(lineage.last(), Some(Some(_)));
    Ok(is_known.then(|| lineage.into_iter().map(Option::unwrap_or_default).collect()))
}

fn unknown(id: &AccountId) -> Refusal {
    let message = format!(
        "Tenant `{}` has no workflow `{}`. A workflow appears after its first call. `fuseline \
         status` lists them.",
        id.tenant(),
        id.workflow()
    );
    Refusal::new(Reason::NotFound, message)
}
