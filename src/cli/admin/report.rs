//! Formats the admin API's responses as text. The gateway may be of another version, so a field
//! that is missing or unexpected is never an error.

use serde_json::Value;

use crate::cli::format::{MODEL_HEADINGS, dollars, items, model_rows, table, text, tokens};
use crate::error::Reason;
use crate::time::Timestamp;

pub fn list(page: &Value) -> String {
    let row = |status: &Value| {
        let (used, limits) = (&status["used"], &status["limits"]);
        vec![
            name(status),
            text(&status["state"]),
            out_of(text(&used["iterations"]), &limits["max_iterations"], text),
            out_of(tokens(used), &limits["max_tokens"], text),
            out_of(dollars(&used["usd"]), &limits["max_usd"], dollars),
            text(&status["stopped_by"]["limit"]),
        ]
    };
    let rows: Vec<_> = items(&page["workflows"]).map(row).collect();
    if rows.is_empty() {
        return "No workflow is known.".into();
    }
    paged(table(&["WORKFLOW", "STATE", "ITERATIONS", "TOKENS", "COST", "STOPPED BY"], rows), page)
}

pub fn tickets(page: &Value) -> String {
    let row = |ticket: &Value| {
        let notes = ["waiting", "overdue"].into_iter().filter(|note| ticket[note] == true);
        let state = [text(&ticket["state"])]
            .into_iter()
            .chain(notes.map(String::from))
            .collect::<Vec<_>>()
            .join(", ");
        vec![
            text(&ticket["id"]),
            text(&ticket["priority"]),
            subject(ticket),
            text(&ticket["reason"]),
            state,
            text(&ticket["due_at"]),
            budget_grant(ticket, ticket).unwrap_or_else(|| flags(&ticket["proposed"])),
        ]
    };
    let rows: Vec<_> = items(&page["tickets"]).map(row).collect();
    if rows.is_empty() {
        return "There is no ticket to show.".into();
    }
    paged(table(&["TICKET", "PRIORITY", "FOR", "REASON", "STATE", "DUE", "ENOUGH"], rows), page)
}

pub fn decided(ticket: &Value) -> String {
    let grant = &ticket["grant"];
    let is_granted = grant.is_object() && ticket["upstream"].is_null();
    let granted = match budget_grant(ticket, ticket) {
        _ if !is_granted => String::new(),
        Some(command) => format!(". This does not raise the budget. For that: {command}"),
        None => format!(
            ", with {} iterations, {} tokens and {}",
            grant["iterations"],
            grant["tokens"],
            dollars(&grant["usd"])
        ),
    };
    format!(
        "{} ({} for {}): {}{granted}",
        text(&ticket["id"]),
        text(&ticket["reason"]),
        subject(ticket),
        text(&ticket["state"])
    )
}

/// A workflow's status after a grant, and what would help if the grant has not.
pub fn granted(status: &Value) -> String {
    let stop = &status["stopped_by"];
    let advice = if status["state"] == "killed" {
        Some("No grant undoes a kill. Start the run again under a new id.".to_owned())
    } else if stop["reason"] == Reason::DeadlinePassed.as_str() {
        Some("No grant moves a deadline. A new envelope for the same id lets it go on.".to_owned())
    } else if stop["workflow"].is_string() && stop["workflow"] != status["workflow"] {
        Some(format!(
            "It is still stopped. To continue, it needs a grant to {}.",
            text(&stop["workflow"])
        ))
    } else {
        budget_grant(stop, status)
            .map(|it| format!("It is still stopped. To let it continue, run: {it}"))
    };
    Vec::from_iter([workflow(status)].into_iter().chain(advice)).join("\n\n")
}

/// The command that raises the key's or the tenant's budget, if that is what `cause` has as its reason.
fn budget_grant(cause: &Value, owner: &Value) -> Option<String> {
    let budgets = [(Reason::KeyBudgetSpent, "key"), (Reason::TenantBudgetSpent, "tenant")];
    let (_, kind) = budgets.into_iter().find(|(reason, _)| cause["reason"] == reason.as_str())?;
    let usd = cause["proposed"]["usd"].as_f64().map_or("AMOUNT".into(), |usd| usd.to_string());
    Some(format!("fuseline {kind}s grant {} --usd {usd}", text(&owner[kind])))
}

/// A grant, as the flags that ask for it.
fn flags(grant: &Value) -> String {
    let amounts =
        ["iterations", "tokens", "usd"].into_iter().filter(|it| grant[it].as_f64() > Some(0.0));
    Vec::from_iter(amounts.map(|name| format!("--{name} {}", grant[name]))).join(" ")
}

fn subject(ticket: &Value) -> String {
    if ticket["reason"] == "store_lost" {
        return "Redis".into();
    }
    if ticket["workflow"].is_null() && ticket["upstream"].is_null() && ticket["key"].is_string() {
        return format!("key {} of {}", text(&ticket["key"]), text(&ticket["tenant"]));
    }
    ticket["upstream"]
        .as_str()
        .map_or_else(|| name(ticket), |_| format!("upstream {}", text(&ticket["upstream"])))
}

pub fn paged(table: String, page: &Value) -> String {
    match page["next_cursor"].as_str() {
        Some(cursor) => format!("{table}\n\nThere are more: add --cursor {cursor}"),
        None => table,
    }
}

pub fn workflow(status: &Value) -> String {
    let (limits, stop) = (&status["limits"], &status["stopped_by"]);
    let mut lines = vec![format!("{}: {}", name(status), text(&status["state"]))];
    if status["unsaved"] == true {
        lines.push(
            "Not saved:    the gateway's disk is down. If the gateway stops first, repeat this."
                .into(),
        );
    }
    if stop.is_object() {
        let cause = limit_of(status, stop, &stop["workflow"]);
        lines.push(format!("Stopped by:   {cause} ({})", text(&stop["reason"])));
        lines.extend(
            status["ticket"].as_str().map(|_| format!("Open ticket:  {}", text(&status["ticket"]))),
        );
    }
    let refusal = &status["last_refusal"];
    if refusal.is_object() {
        let cause = match refusal["limit"] {
            Value::Null => String::new(),
            _ => format!(" ({})", limit_of(status, refusal, &refusal["ancestor"])),
        };
        let [reason, at] = ["reason", "at"].map(|key| text(&refusal[key]));
        lines.push(format!("Last refusal: {reason}{cause} at {at}"));
        lines.extend(items(&refusal["skipped"]).map(|skip| {
            let [upstream, model, why] =
                ["upstream", "model", "detail"].map(|key| text(&skip[key]));
            format!("              {upstream}/{model}: {why}")
        }));
    }
    let expires = Timestamp::from_millis(limits["exp"].as_u64().unwrap_or(0).saturating_mul(1000));
    lines.push(format!("Deadline:     {expires}"));
    if let Some(iteration) = limits["read_only_from"].as_u64() {
        lines.push(format!("Read-only:    from iteration {iteration}"));
    }

    lines.push(format!("\n{}", budget(status)));

    let models = model_rows(&status["by_model"]);
    if !models.is_empty() {
        lines.push(format!("\n{}", table(&MODEL_HEADINGS, models)));
    }
    lines.join("\n")
}

/// The limit that `cause` names, and whose it is unless it is the workflow's own.
fn limit_of(status: &Value, cause: &Value, owner: &Value) -> String {
    let limit = text(&cause["limit"]);
    let is_tenants = cause["reason"] == Reason::TenantBudgetSpent.as_str();
    if is_tenants {
        format!("{limit} of tenant {}", text(&status["tenant"]))
    } else if cause["reason"] == Reason::KeyBudgetSpent.as_str() {
        format!("{limit} of key {}", text(&status["key"]))
    } else if owner.is_null() || *owner == status["workflow"] {
        limit
    } else {
        format!("{limit} of {}", text(owner))
    }
}

fn budget(status: &Value) -> String {
    let [used, held, limits, granted] =
        ["used", "held", "limits", "granted"].map(|key| &status[key]);
    // A grant does nothing for a ceiling that is not there.
    let row = |label: &str, [used, held]: [String; 2], limit, grant, show: fn(&Value) -> String| {
        let (limit, grant): (&Value, &Value) = (&limits[limit], &granted[grant]);
        let has_grant = !limit.is_null() && grant.as_f64() != Some(0.0);
        vec![
            label.into(),
            used,
            held,
            show(limit),
            show(if has_grant { grant } else { &Value::Null }),
        ]
    };
    let counts = |key| [used, held].map(|spend| text(&spend[key]));
    let rows = vec![
        row("iterations", counts("iterations"), "max_iterations", "iterations", text),
        row("tokens", [used, held].map(tokens), "max_tokens", "tokens", text),
        row("  input", counts("input_tokens"), "max_input_tokens", "tokens", text),
        row("  output", counts("output_tokens"), "max_output_tokens", "tokens", text),
        row("cost", [used, held].map(|spend| dollars(&spend["usd"])), "max_usd", "usd", dollars),
    ];
    table(&["", "USED", "HELD", "LIMIT", "GRANTED"], rows)
}

fn name(status: &Value) -> String {
    format!("{}/{}", text(&status["tenant"]), text(&status["workflow"]))
}

pub fn out_of(used: String, limit: &Value, show: fn(&Value) -> String) -> String {
    if limit.is_null() { used } else { format!("{used} of {}", show(limit)) }
}
