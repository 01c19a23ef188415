//! `fuseline simulate`: a stand-in provider on a port of its own.

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::anyhow;

use crate::simulator::{Script, Simulator};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen; port 0 picks a free one. The bound address is printed on stdout
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8900")]
    listen: SocketAddr,
    #[command(flatten)]
    script: Script,
}

/// Serves until the process is signalled. There is nothing to save, so signals keep their default.
pub(crate) fn run(Args { listen, script }: Args) -> anyhow::Result<ExitCode> {
    script.check().map_err(|error| anyhow!(error))?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let address = Simulator::new(script).listen(listen).map_err(|error| {
            anyhow!("cannot listen on {listen}: {error}; choose another address with --listen")
        })?;
        super::print(address)?;
        eprintln!("Simulating a provider at http://{address}/v1. Press Ctrl-C to stop.");
        std::future::pending().await
    })
}
