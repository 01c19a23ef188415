//! What ends any call from outside, whatever it is doing.

use std::sync::Arc;

use super::deadline::Deadline;
use super::trail::Trail;
use crate::clock;
use crate::gateway::Phase;
use crate::refusal::{Reason, Refusal};

pub(super) enum Interruption {
    Deadline(Deadline),
    Kill,
    Shutdown,
}

/// It watches from this call on, so a kill cannot fall between a check and the first poll.
pub(super) fn watch(
    trail: &Trail,
    deadline: Deadline,
) -> impl Future<Output = Interruption> + use<> {
    let (gateway, account) = (Arc::clone(&trail.gateway), trail.account().cloned());
    let (mut phase, notices) = (gateway.phase.subscribe(), gateway.store.listen());
    async move {
        let killed = async {
            match &account {
                Some(id) => gateway.store.killing(notices, id).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = clock::sleep_until(deadline.at) => Interruption::Deadline(deadline),
            () = killed => Interruption::Kill,
            _ = phase.wait_for(|phase| *phase == Phase::Stopping) => Interruption::Shutdown,
        }
    }
}

impl From<Interruption> for Refusal {
    fn from(interruption: Interruption) -> Self {
        match interruption {
            Interruption::Deadline(deadline) => deadline.refusal(),
            Interruption::Kill => {
                let message = "Workflow killed: an operator has ended it. Do not retry.";
                Self::new(Reason::WorkflowKilled, message).at_limit("kill")
            }
            Interruption::Shutdown => {
                let message = "The gateway is shutting down. Send the request again.";
                Self::new(Reason::Overloaded, message).at_limit("drain")
            }
        }
    }
}
