//! Reads a Responses request into a prompt.

use crate::dialect::Request;
use crate::dialect::responses::request::is_translated_id;
use crate::dialect::translate::Inexpressible;
use crate::dialect::translate::prompt::{
    Arguments, Choice, Effort, Format, Item, Part, Parts, Prompt, Source, Strictness, expect_list,
    finite, flat_name,
};
use crate::dialect::translate::text::Text;
use crate::wire::json::Value;

pub fn read_prompt<'a>(request: &'a Request, prompt: &mut Prompt<'a>) -> Result<(), Inexpressible> {
    let root = request.root();
    if !root.get("input").is_string() {
        expect_list(root, "input")?;
    }
    expect_list(root, "tools")?;
    prompt.extend_with_text(read_content(root.get("instructions"))?, Item::System)?;
    let declared = root.get("tools");
    declared.items().try_for_each(|tool| read_tool(tool, "", prompt))?;

    for (key, value) in root.members().filter(|(_, value)| value.is_set()) {
        match key.escaped() {
            "model" | "stream" | "max_output_tokens" | "instructions" | "tools" | "tool_choice"
            | "background" => {}
            "input" if value.is_string() => {
                prompt.items.push(Item::User(Part::Text(value.escaped().into())))
            }
            "input" => value.items().try_for_each(|item| read_item(item, prompt))?,
            "parallel_tool_calls" => prompt.is_serial = value.as_bool() == Some(false),
            "temperature" => prompt.temperature = finite(value),
            "top_p" => prompt.top_p = finite(value),
            "reasoning" => {
                prompt.effort = Effort::nearest(value.get("effort"), &mut prompt.dropped);
                prompt.shows_reasoning = true;
            }
            "text" => {
                let format = value.get("format");
                prompt.format =
                    Format::read("text.format", format.get("type"), format, Strictness::Loose)?;
                if value.get("verbosity").is_set() {
                    prompt.dropped.add("text.verbosity");
                }
            }
            "top_logprobs" if value.as_u64() > Some(0) => {
                return Err(Inexpressible::unmatched("top_logprobs"));
            }
            "include" if value.items().any(|it| it.escaped().ends_with(".logprobs")) => {
                return Err(Inexpressible::unmatched("include"));
            }
            _ if !value.is_filled() || value.as_bool() == Some(false) => {}
            other => prompt.dropped.add(other),
        }
    }
    // A hosted search can be dropped from beside other tools, as Codex declares it. If the client
    // declared nothing else, the request depends on it.
    if prompt.tools.is_empty() && declared.is_filled() && !request.has_lost_tools {
        return Err(Inexpressible::unmatched(&format!(
            "tools.{}",
            declared.first().get("type").escaped()
        )));
    }

    let choice = root.get("tool_choice");
    match choice.get("type").escaped() {
        "" => prompt.choice = Choice::read_mode(choice)?,
        "function" | "custom" => prompt.choice = Some(Choice::Tool(name(choice))),
        "allowed_tools" => {
            prompt.allow_only(&choice.get("tools").items().map(name).collect(), choice.get("mode"))
        }
        _ => return Err(Inexpressible::unmatched("tool_choice")),
    }
    Ok(())
}

fn read_tool<'a>(
    tool: Value<'a>,
    namespace: &str,
    prompt: &mut Prompt<'a>,
) -> Result<(), Inexpressible> {
    match tool.get("type").escaped() {
        "function" => prompt.declare_function(namespace, tool, tool.get("parameters")),
        "custom" => prompt.declare_custom(namespace, tool),
        "namespace" => {
            if tool.get("description").is_filled() {
                prompt.dropped.add("tools.namespace.description");
            }
            let name = tool.get("name").escaped();
            tool.get("tools").items().try_for_each(|inner| read_tool(inner, name, prompt))?
        }
        kind @ ("web_search" | "web_search_preview" | "tool_search") => {
            prompt.dropped.add(&format!("tools.{kind}"))
        }
        kind => return Err(Inexpressible::unmatched(&format!("tools.{kind}"))),
    }
    prompt.check_size()
}

fn read_item<'a>(item: Value<'a>, prompt: &mut Prompt<'a>) -> Result<(), Inexpressible> {
    let id = || item.get("call_id").escaped().into();
    match item.get("type").escaped() {
        "" | "message" => {
            prompt.dropped.add_filled(item, &["phase"]);
            let parts = read_content(item.get("content"))?;
            match item.get("role").contents() {
                b"user" => prompt.items.extend(parts.into_iter().map(Item::User)),
                b"assistant" => prompt.extend_with_text(parts, Item::Assistant)?,
                b"system" | b"developer" => prompt.extend_with_text(parts, Item::System)?,
                _ => return Err(Inexpressible::unmatched("input.role")),
            }
        }
        "function_call" => prompt.items.push(Item::ToolCall {
            id: id(),
            name: name(item),
            arguments: Arguments::of(item.get("arguments")),
        }),
        "custom_tool_call" => {
            prompt.items.push(Item::ToolCall {
                id: id(),
                name: name(item),
                arguments: Arguments::Custom(item.get("input").escaped()),
            });
        }
        "function_call_output" | "custom_tool_call_output" => {
            prompt.items.push(Item::Result {
                id: id(),
                parts: read_content(item.get("output"))?,
                is_error: false,
            });
        }
        "additional_tools" | "tool_search_output" => {
            item.get("tools").items().try_for_each(|tool| read_tool(tool, "", prompt))?
        }
        "reasoning" if is_translated_id(item.get("id")) => {
            prompt.items.extend(
                item.get("summary").items().map(|part| Item::Reasoning(part.get("text").escaped())),
            );
        }
        // These hold no results. What the model made of them is in its messages.
        kind @ ("reasoning" | "web_search_call" | "tool_search_call") => prompt.dropped.add(kind),
        other => return Err(Inexpressible::unmatched(&format!("input.{other}"))),
    }
    Ok(())
}

fn read_content(content: Value<'_>) -> Result<Parts<'_>, Inexpressible> {
    if content.is_string() {
        return Ok([Part::Text(content.escaped().into())].into());
    }
    if content.is_set() && !content.is_array() {
        return Err(Inexpressible::unmatched("input.content"));
    }
    content
        .items()
        .map(|part| {
            Ok(match part.get("type").escaped() {
                "input_text" | "output_text" | "text" | "refusal" => {
                    Part::Text(part.get("text").or(part.get("refusal")).escaped().into())
                }
                "input_image" => Part::Image {
                    source: Source::of_url(part.get("image_url").escaped()),
                    detail: part.get("detail").escaped(),
                },
                "input_file" => Part::File {
                    source: match part.get("file_url") {
                        url if url.is_filled() => Source::Url(url.escaped()),
                        _ => Source::of_file_data(part.get("file_data").escaped()),
                    },
                    name: part.get("filename").escaped(),
                },
                other => return Err(Inexpressible::unmatched(other)),
            })
        })
        .collect()
}

fn name(tool: Value<'_>) -> Text<'_> {
    flat_name(tool.get("namespace").escaped(), tool.get("name").escaped())
}
