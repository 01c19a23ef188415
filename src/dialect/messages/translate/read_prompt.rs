//! Reads a Messages request into a prompt.

use crate::dialect::Request;
use crate::dialect::translate::Inexpressible;
use crate::dialect::translate::prompt::{
    Arguments, Choice, Effort, Format, Item, Part, Parts, Prompt, Source, StopStrings, Strictness,
    expect_list, finite, flat_name,
};
use crate::wire::json::Value;

pub fn read_prompt<'a>(request: &'a Request, prompt: &mut Prompt<'a>) -> Result<(), Inexpressible> {
    let root = request.root();
    expect_list(root, "messages")?;
    expect_list(root, "tools")?;
    let mut system = read_content(root.get("system"), prompt)?;
    // Claude Code's note to Anthropic can differ from one request to the next, ahead of all else.
    system.retain(|part| {
        !part.text().is_some_and(|text| text.starts_with("x-anthropic-billing-header:"))
    });
    prompt.extend_with_text(system, Item::System)?;

    for (key, value) in root.members().filter(|(_, value)| value.is_set()) {
        match key.escaped() {
            "model" | "stream" | "max_tokens" | "system" => {}
            "messages" => value.items().try_for_each(|message| read_message(message, prompt))?,
            "tools" => value.items().try_for_each(|tool| read_tool(tool, prompt))?,
            "tool_choice" => {
                let forced = || Choice::Tool(flat_name("", value.get("name").escaped()));
                prompt.choice = Some(Choice::named(value.get("type")).unwrap_or_else(forced));
                prompt.is_serial = value.get("disable_parallel_tool_use").as_bool() == Some(true);
            }
            "temperature" => prompt.temperature = finite(value),
            "top_p" => prompt.top_p = finite(value),
            "stop_sequences" => {
                prompt.stop = StopStrings {
                    field: "stop_sequences",
                    strings: value.items().map(Value::escaped).collect(),
                }
            }
            "thinking" => read_thinking(value, prompt),
            "output_format" => {
                prompt.format =
                    Format::read("output_format", value.get("type"), value, Strictness::Implied)?
            }
            "output_config" => {
                let format = value.get("format");
                prompt.format = Format::read(
                    "output_config.format",
                    format.get("type"),
                    format,
                    Strictness::Implied,
                )?
                .or(prompt.format.take());
                prompt.effort =
                    Effort::nearest(value.get("effort"), &mut prompt.dropped).or(prompt.effort);
            }
            "mcp_servers" if value.is_filled() => {
                return Err(Inexpressible::unmatched("mcp_servers"));
            }
            other => prompt.dropped.add(other),
        }
    }
    if prompt.items.last().is_some_and(Item::is_assistants) {
        return Err(Inexpressible::new(
            "messages",
            "ends in a prefill, which only Messages continues",
        ));
    }
    Ok(())
}

fn read_thinking(thinking: Value<'_>, prompt: &mut Prompt<'_>) {
    prompt.shows_reasoning =
        !thinking.get("type").is("disabled") && !thinking.get("display").is("omitted");
    let by_budget = thinking.get("budget_tokens").as_u64().map(|budget| match budget {
        ..4_096 => Effort::Low,
        4_096..16_384 => Effort::Medium,
        _ => Effort::High,
    });
    prompt.effort = prompt.effort.or(by_budget);
}

fn read_tool<'a>(tool: Value<'a>, prompt: &mut Prompt<'a>) -> Result<(), Inexpressible> {
    match tool.get("type").escaped() {
        "" | "custom" => prompt.declare_function("", tool, tool.get("input_schema")),
        // Deferred tools are declared outright, which leaves nothing to search for.
        kind if kind.starts_with("tool_search_tool") => prompt.dropped.add("tools.tool_search"),
        kind => return Err(Inexpressible::unmatched(&format!("tools.{kind}"))),
    }
    for extra in
        ["cache_control", "input_examples"].into_iter().filter(|key| tool.get(key).is_set())
    {
        prompt.dropped.add(extra);
    }
    prompt.check_size()
}

fn read_message<'a>(message: Value<'a>, prompt: &mut Prompt<'a>) -> Result<(), Inexpressible> {
    let (role, content) = (message.get("role").escaped(), message.get("content"));
    if content.is_string() {
        return add_parts(role, [Part::Text(content.escaped().into())].into(), prompt);
    }
    if !content.is_array() {
        return Err(Inexpressible::unmatched("messages.content"));
    }
    for block in content.items() {
        let item = match block.get("type").escaped() {
            "tool_use" => Item::ToolCall {
                id: block.get("id").escaped().into(),
                name: flat_name("", block.get("name").escaped()),
                arguments: Arguments::of(block.get("input")),
            },
            "tool_result" => Item::Result {
                id: block.get("tool_use_id").escaped().into(),
                parts: read_content(block.get("content"), prompt)?,
                is_error: block.get("is_error").as_bool() == Some(true),
            },
            "thinking" if !block.get("signature").is_filled() => {
                Item::Reasoning(block.get("thinking").escaped())
            }
            kind @ ("thinking" | "redacted_thinking" | "tool_search_tool_result") => {
                prompt.dropped.add(kind);
                continue;
            }
            "server_tool_use" if block.get("name").escaped().starts_with("tool_search_tool") => {
                continue;
            }
            _ => {
                let mut parts = Parts::new();
                read_block(block, &mut parts, prompt)?;
                add_parts(role, parts, prompt)?;
                continue;
            }
        };
        prompt.dropped.add_filled(block, &BLOCK_EXTRAS);
        prompt.items.push(item);
    }
    Ok(())
}

fn add_parts<'a>(
    role: &str,
    parts: Parts<'a>,
    prompt: &mut Prompt<'a>,
) -> Result<(), Inexpressible> {
    match role {
        "user" => prompt.items.extend(parts.into_iter().map(Item::User)),
        "assistant" => prompt.extend_with_text(parts, Item::Assistant)?,
        "system" => prompt.extend_with_text(parts, Item::System)?,
        _ => return Err(Inexpressible::unmatched("messages.role")),
    }
    Ok(())
}

fn read_content<'a>(
    content: Value<'a>,
    prompt: &mut Prompt<'a>,
) -> Result<Parts<'a>, Inexpressible> {
    let mut parts = Parts::new();
    parts.extend(content.is_string().then(|| Part::Text(content.escaped().into())));
    content.items().try_for_each(|block| read_block(block, &mut parts, prompt))?;
    Ok(parts)
}

fn read_block<'a>(
    block: Value<'a>,
    parts: &mut Parts<'a>,
    prompt: &mut Prompt<'a>,
) -> Result<(), Inexpressible> {
    let origin = block.get("source");
    let source = || match origin.get("type").escaped() {
        "base64" => Ok(Source::Base64 {
            media_type: origin.get("media_type").escaped(),
            data: origin.get("data").escaped(),
        }),
        "url" => Ok(Source::Url(origin.get("url").escaped())),
        other => Err(Inexpressible::unmatched(&format!("source.{other}"))),
    };
    prompt.dropped.add_filled(block, &BLOCK_EXTRAS);
    parts.push(match block.get("type").escaped() {
        "text" => Part::Text(block.get("text").escaped().into()),
        "image" => Part::Image { source: source()?, detail: "" },
        "document" if origin.get("type").is("text") => {
            Part::Text(origin.get("data").escaped().into())
        }
        "document" => Part::File { source: source()?, name: block.get("title").escaped() },
        "tool_reference" => Part::Text(
            format!("The tool {} is available.", flat_name("", block.get("tool_name").escaped()))
                .into(),
        ),
        other => return Err(Inexpressible::unmatched(other)),
    });
    Ok(())
}

const BLOCK_EXTRAS: [&str; 3] = ["cache_control", "citations", "context"];
