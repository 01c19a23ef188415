//! `fuseline tickets`.

use std::process::ExitCode;

use serde_json::json;

use super::client::{Client, Options, escaped};
use super::{Amounts, report, show};
use crate::cli::{ConfigFile, examples};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the open tickets, the most pressing first (the default)
    #[command(after_help = examples::TICKETS_LIST)]
    List(Listing),
    /// Grant a ticket's workflow more, and let its waiting calls go on
    #[command(after_help = examples::TICKETS_APPROVE)]
    Approve {
        /// The ticket, as `fuseline tickets` lists it
        id: String,
        #[command(flatten)]
        amounts: Amounts,
    },
    /// Close a ticket, and refuse its waiting calls
    #[command(after_help = examples::TICKETS_DENY)]
    Deny {
        /// The ticket, as `fuseline tickets` lists it
        id: String,
    },
}

#[derive(clap::Args)]
struct Listing {
    /// List the decided ones too
    #[arg(long)]
    all: bool,
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    /// Where an earlier list ended
    #[arg(long)]
    cursor: Option<String>,
}

pub fn run(file: &ConfigFile, args: &Args) -> anyhow::Result<ExitCode> {
    let client = Client::new(file, &args.options)?;
    let (id, action, body) = match &args.action {
        Some(Action::Approve { id, amounts }) => (id, "approve", amounts.body()),
        Some(Action::Deny { id }) => (id, "deny", json!({})),
        Some(Action::List(listing)) => return list(&client, listing, &args.options),
        None => return list(&client, &args.listing, &args.options),
    };
    let ticket = client.post(&format!("/tickets/{}/{action}", escaped(id.trim())), &body)?;
    show(&args.options, &ticket, report::decided)
}

fn list(
    client: &Client,
    Listing { all, limit, cursor }: &Listing,
    options: &Options,
) -> anyhow::Result<ExitCode> {
    let (state, cursor) =
        (if *all { "" } else { "open" }, escaped(cursor.as_deref().unwrap_or_default()));
    show(
        options,
        &client.get(&format!("/tickets?state={state}&limit={limit}&cursor={cursor}"))?,
        report::tickets,
    )
}
