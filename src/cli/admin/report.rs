//! The admin API's answers, written for a person.

use serde_json::Value;

use crate::budget::Usd;
use crate::clock::Timestamp;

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
    let table = table(&["WORKFLOW", "STATE", "ITERATIONS", "TOKENS", "COST", "STOPPED BY"], rows);
    match page["next_cursor"].as_str() {
        Some(cursor) => format!("{table}\n\nThere are more: add --cursor {cursor}"),
        None => table,
    }
}

pub fn workflow(status: &Value) -> String {
    let (used, limits, stop) = (&status["used"], &status["limits"], &status["stopped_by"]);
    let mut lines = vec![format!("{}: {}", name(status), text(&status["state"]))];
    if stop.is_object() {
        let owner = match &stop["workflow"] {
            Value::Null => format!(" of tenant {}", text(&status["tenant"])),
            own if *own == status["workflow"] => String::new(),
            ancestor => format!(" of {}", text(ancestor)),
        };
        lines.push(format!(
            "Stopped by:   {}{owner} ({})",
            text(&stop["limit"]),
            text(&stop["reason"])
        ));
    }
    let refusal = &status["last_refusal"];
    if refusal.is_object() {
        let limit =
            refusal["limit"].as_str().map(|limit| format!(" ({limit})")).unwrap_or_default();
        lines.push(format!(
            "Last refusal: {}{limit} at {}",
            text(&refusal["reason"]),
            text(&refusal["at"])
        ));
    }
    let expires = Timestamp::from_millis(limits["exp"].as_u64().unwrap_or(0).saturating_mul(1000));
    lines.push(format!("Deadline:     {expires}"));
    if let Some(iteration) = limits["read_only_from"].as_u64() {
        lines.push(format!("Read-only:    from iteration {iteration}"));
    }

    let held = &status["held"];
    let count = |label: &str, key: &str, limit: &str| {
        vec![label.into(), text(&used[key]), text(&held[key]), text(&limits[limit])]
    };
    let budget = vec![
        count("iterations", "iterations", "max_iterations"),
        vec!["tokens".into(), tokens(used), tokens(held), text(&limits["max_tokens"])],
        count("  input", "input_tokens", "max_input_tokens"),
        count("  output", "output_tokens", "max_output_tokens"),
        vec![
            "cost".into(),
            dollars(&used["usd"]),
            dollars(&held["usd"]),
            dollars(&limits["max_usd"]),
        ],
    ];
    lines.push(format!("\n{}", table(&["", "USED", "HELD", "LIMIT"], budget)));

    let model = |used: &Value| {
        let counts =
            ["model", "calls", "input_tokens", "output_tokens"].map(|key| text(&used[key]));
        counts.into_iter().chain([dollars(&used["usd"])]).collect()
    };
    let models: Vec<_> = items(&status["by_model"]).map(model).collect();
    if !models.is_empty() {
        lines.push(format!("\n{}", table(&["MODEL", "CALLS", "INPUT", "OUTPUT", "COST"], models)));
    }
    lines.join("\n")
}

fn table(heads: &[&str], mut rows: Vec<Vec<String>>) -> String {
    rows.insert(0, heads.iter().map(|head| (*head).to_owned()).collect());
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..heads.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn name(status: &Value) -> String {
    format!("{}/{}", text(&status["tenant"]), text(&status["workflow"]))
}

fn out_of(used: String, limit: &Value, show: fn(&Value) -> String) -> String {
    if limit.is_null() { used } else { format!("{used} of {}", show(limit)) }
}

fn tokens(spend: &Value) -> String {
    let count = |key| spend[key].as_u64().unwrap_or(0);
    count("input_tokens").saturating_add(count("output_tokens")).to_string()
}

fn dollars(amount: &Value) -> String {
    amount.as_f64().and_then(Usd::from_dollars).map_or("-".into(), |usd| format!("${usd}"))
}

/// Control characters are left out, so that no name can drive the terminal.
fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.replace(char::is_control, ""),
        other => other.to_string(),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
