//! What ends any call from outside, whatever it is doing.

use std::sync::Arc;

use super::context::RequestContext;
use super::credentials;
use super::deadline::Deadline;
use crate::error::{AFTER_A_KILL, Reason, Refusal};
use crate::gateway::Phase;
use crate::runtime::clock;

pub(super) enum Interruption {
    Deadline(Deadline),
    Kill,
    Revocation,
    Shutdown,
}

/// It watches from this call on, so a kill cannot fall between a check and the first poll.
pub(super) fn watch(
    context: &RequestContext,
    deadline: Deadline,
) -> impl Future<Output = Interruption> + use<> {
    let (gateway, mut phase) = (Arc::clone(&context.gateway), context.gateway.phase.subscribe());
    let workflow = context.account().filter(|_| context.has_workflow());
    let kills = workflow.map(|id| (gateway.store.listen(), id.clone()));
    let key = context.key.as_ref().map(|key| key.record.id);
    async move {
        let killed = async {
            match kills {
                Some((notices, id)) => gateway.store.wait_for_kill(notices, &id).await,
                None => std::future::pending().await,
            }
        };
        let revoked = async {
            match key {
                Some(id) => gateway.api_keys.wait_for_revocation(id).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = clock::sleep_until(deadline.at) => Interruption::Deadline(deadline),
            () = killed => Interruption::Kill,
            () = revoked => Interruption::Revocation,
            _ = phase.wait_for(|phase| *phase == Phase::Stopping) => Interruption::Shutdown,
        }
    }
}

impl From<Interruption> for Refusal {
    fn from(interruption: Interruption) -> Self {
        match interruption {
            Interruption::Deadline(deadline) => deadline.refusal(),
            Interruption::Kill => {
                let message = format!("Workflow killed: an operator has ended it. {AFTER_A_KILL}.");
                Self::new(Reason::WorkflowKilled, message).at_limit("kill")
            }
            Interruption::Revocation => credentials::key_invalid("This call's API key", "revoked"),
            Interruption::Shutdown => {
                let message = "The gateway is shutting down. Send the request again.";
                Self::new(Reason::Overloaded, message).at_limit("drain")
            }
        }
    }
}
