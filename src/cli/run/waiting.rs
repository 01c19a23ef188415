//! Tells the user when the command's calls are waiting out an outage, so that it does not look stuck.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use super::print_lines;
use crate::gateway::Gateway;

/// Prints one line each time that calls begin to wait for a target.
pub(super) async fn announce(gateway: &Gateway) -> Infallible {
    let mut announced = BTreeMap::new();
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let snapshot = gateway.snapshot();
        for circuit in snapshot.upstreams.iter().flat_map(|upstream| upstream.circuits.all()) {
            // An outage lasts until the target answers, however often calls try it meanwhile.
            let (waiting, last_alive) = circuit.read(|it| (it.waiting(), it.last_alive()));
            let name = (circuit.upstream.clone(), circuit.model.clone());
            if waiting > 0 && announced.insert(name, last_alive) != Some(last_alive) {
                let why =
                    circuit.last_error().map(|error| format!(": {error}")).unwrap_or_default();
                let longest = humantime::format_duration(snapshot.config.retry.wait);
                print_lines([format!(
                    "waiting up to {longest} for {} to recover{why}",
                    circuit.upstream
                )]);
            }
        }
    }
}
