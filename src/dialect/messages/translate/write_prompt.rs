//! Writes a prompt as a Messages request.

use super::TRANSLATION;
use crate::wire::json::quote;

use crate::dialect::translate::prompt::{
    Choice, Format, Item, Part, Prompt, Source, Strictness, Tool,
};

use crate::dialect::translate::text::{self, PARAGRAPH};
use crate::dialect::translate::{Inexpressible, Target};

pub fn write_prompt(
    out: &mut String,
    prompt: &mut Prompt<'_>,
    target: &Target<'_>,
) -> Result<(), Inexpressible> {
    prompt.fit_ids(TRANSLATION.tool_ids);
    put!(out, r#"{{"model":{}"#, quote(target.model));
    adapt(prompt)?;
    write_tools(out, prompt);
    write_messages(out, prompt)?;
    // A cache write costs extra, and only a call with tools is sure to repeat its prefix.
    if target.quirks.cache_control && !prompt.tools.is_empty() {
        add!(out, r#""cache_control":{{"type":"ephemeral"}}"#);
    }
    if !prompt.stop.strings.is_empty() {
        add!(out, r#""stop_sequences":["{}"]"#, prompt.stop.strings.join(r#"",""#));
    }

    let mut config = String::from("{");
    if let Some(Format { schema: Some(schema), .. }) = prompt.format {
        let schema = schema.value.json();
        add!(&mut config, r#""format":{{"type":"json_schema","schema":{schema}}}"#);
    }
    // Whether to think is left to the model: thinking that is asked for needs a signed history.
    if let Some(effort) = prompt.effort {
        add!(&mut config, r#""effort":"{}""#, effort.as_str());
    }
    if config.len() > 1 {
        add!(out, r#""output_config":{config}}}"#);
    }
    prompt.write_options(out);
    Ok(())
}

fn adapt(prompt: &mut Prompt<'_>) -> Result<(), Inexpressible> {
    prompt.note_dropped_reasoning();
    prompt.items.retain(|item| {
        !matches!(item, Item::Reasoning(_)) && !item.text().is_some_and(text::is_blank)
    });
    prompt.demote_late_system();
    if prompt.split().1.last().is_none_or(Item::is_assistants) {
        return Err(Inexpressible::new(
            "messages",
            "must end with a user's or a tool's turn in its API",
        ));
    }
    adapt_format(prompt)?;
    if prompt.temperature > Some(1.0) {
        prompt.temperature = Some(1.0);
        prompt.dropped.add("temperature");
    }
    // Recent models take only one of the two.
    if prompt.temperature.is_some() && prompt.top_p.take().is_some() {
        prompt.dropped.add("top_p");
    }
    if prompt.tools.iter().filter(|tool| tool.is_strict).count() > MAX_STRICT_TOOLS {
        prompt.tools.iter_mut().for_each(|tool| tool.is_strict = false);
        prompt.dropped.add("tools.strict");
    }
    let mut keywords = prompt
        .tools
        .iter()
        .flat_map(|tool| tool.parameters.members())
        .map(|(key, _)| key.escaped());
    match keywords.find(|key| ["anyOf", "oneOf", "allOf"].contains(key)) {
        Some(key) => Err(Inexpressible::new(
            &format!("tools.{key}"),
            "cannot be at the top of a tool's schema in its API",
        )),
        None => Ok(()),
    }
}

/// This API has only a strict mode. What does not fit it is asked for in words.
fn adapt_format(prompt: &mut Prompt<'_>) -> Result<(), Inexpressible> {
    let Some(Format { field, schema }) = prompt.format else { return Ok(()) };
    let instruction = match schema {
        None => "Answer with one JSON object and nothing else: no prose and no code fence.".into(),
        Some(schema) if TRANSLATION.strict_mode.accepts( schema.value) => return Ok(()),
        Some(schema) if schema.strictness == Strictness::Demanded => {
            return Err(Inexpressible::new(field, "has a strict schema that its API cannot enforce"));
        }
        Some(schema) => format!(
            r"Answer with JSON and nothing else: no prose and no code fence. It must match this schema:\n{}",
            text::escape(schema.value.json())
        ).into(),
    };
    let opening = prompt.split().0.count();
    prompt.items.insert(opening, Item::System(instruction));
    prompt.format = None;
    prompt.dropped.add(field);
    Ok(())
}

fn write_tools(out: &mut String, prompt: &Prompt<'_>) {
    if prompt.tools.is_empty() {
        return;
    }
    add!(out, r#""tools":["#);
    for Tool { name, description, schema, is_strict, .. } in &prompt.tools {
        add!(out, r#"{{"name":"{name}""#);
        if !description.is_empty() {
            add!(out, r#""description":"{description}""#);
        }
        let strict = if *is_strict { r#","strict":true"# } else { "" };
        add!(out, r#""input_schema":{schema}{strict}}}"#);
    }
    out.push(']');

    let serial = if prompt.is_serial { r#","disable_parallel_tool_use":true"# } else { "" };
    match &prompt.choice {
        None if !prompt.is_serial => {}
        None | Some(Choice::Auto) => add!(out, r#""tool_choice":{{"type":"auto"{serial}}}"#),
        Some(Choice::None) => add!(out, r#""tool_choice":{{"type":"none"}}"#),
        Some(Choice::Any) => add!(out, r#""tool_choice":{{"type":"any"{serial}}}"#),
        Some(Choice::Tool(name)) => {
            add!(out, r#""tool_choice":{{"type":"tool","name":"{name}"{serial}}}"#)
        }
    }
}

fn write_messages(out: &mut String, prompt: &Prompt<'_>) -> Result<(), Inexpressible> {
    let (system, items) = prompt.split();
    if system.clone().next().is_some() {
        add!(out, r#""system":"#);
        text::join(out, system, PARAGRAPH);
    }
    add!(out, r#""messages":["#);
    for run in items.chunk_by(|a, b| a.is_assistants() == b.is_assistants()) {
        add!(
            out,
            r#"{{"role":"{}","content":["#,
            if run[0].is_assistants() { "assistant" } else { "user" }
        );
        // Calls come last, so that their results follow them at once.
        let is_call = |item: &&Item<'_>| matches!(item, Item::ToolCall { .. });
        for item in run.iter().filter(|item| !is_call(item)).chain(run.iter().filter(is_call)) {
            write_item(out, item)?;
        }
        out.push_str("]}");
    }
    out.push(']');
    Ok(())
}

fn write_item(out: &mut String, item: &Item<'_>) -> Result<(), Inexpressible> {
    match item {
        Item::User(part) => write_part(out, part)?,
        Item::Assistant(text) | Item::System(text) => {
            add!(out, r#"{{"type":"text","text":"{text}"}}"#)
        }
        Item::Reasoning(_) => {}
        Item::ToolCall { id, name, arguments } => {
            add!(
                out,
                r#"{{"type":"tool_use","id":"{id}","name":"{name}","input":{}}}"#,
                arguments.as_object()
            );
        }
        Item::Result { id, parts, is_error } => {
            add!(out, r#"{{"type":"tool_result","tool_use_id":"{id}","content":"#);
            if parts.iter().all(|part| part.text().is_some()) {
                text::join(out, parts.iter().filter_map(Part::text), r"\n");
            } else {
                out.push('[');
                let mut filled =
                    parts.iter().filter(|part| !part.text().is_some_and(text::is_blank));
                filled.try_for_each(|part| write_part(out, part))?;
                out.push(']');
            }
            out.push_str(if *is_error { r#","is_error":true}"# } else { "}" });
        }
    }
    Ok(())
}

fn write_part(out: &mut String, part: &Part<'_>) -> Result<(), Inexpressible> {
    let (kind, source) = match part {
        Part::Text(text) => {
            add!(out, r#"{{"type":"text","text":"{text}"}}"#);
            return Ok(());
        }
        Part::File { source: Source::Base64 { media_type, .. }, .. }
            if !media_type.ends_with("pdf") =>
        {
            return Err(Inexpressible::new(
                "file_data",
                "is not a PDF, the one kind of file that its API takes",
            ));
        }
        Part::Image { source, .. } => ("image", source),
        Part::File { source, .. } => ("document", source),
    };
    match source {
        Source::Url(url) => {
            add!(out, r#"{{"type":"{kind}","source":{{"type":"url","url":"{url}"}}}}"#)
        }
        Source::Base64 { media_type, data } => {
            add!(
                out,
                r#"{{"type":"{kind}","source":{{"type":"base64","media_type":"{media_type}","data":"{data}"}}}}"#
            );
        }
    }
    Ok(())
}

const MAX_STRICT_TOOLS: usize = 20;
