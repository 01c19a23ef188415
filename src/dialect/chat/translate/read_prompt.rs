//! Reads a Chat request into a prompt.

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
    for (key, value) in root.members().filter(|(_, value)| value.is_set()) {
        match key.escaped() {
            "model"
            | "stream"
            | "stream_options"
            | "max_tokens"
            | "max_completion_tokens"
            | "tool_choice" => {}
            "messages" => value.items().try_for_each(|message| read_message(message, prompt))?,
            "tools" => value.items().try_for_each(|tool| read_tool(tool, prompt))?,
            "parallel_tool_calls" => prompt.is_serial = value.as_bool() == Some(false),
            "temperature" => prompt.temperature = finite(value),
            "top_p" => prompt.top_p = finite(value),
            "stop" => {
                let strings = value.items().chain([value]).map(Value::escaped);
                prompt.stop = StopStrings {
                    field: "stop",
                    strings: strings.filter(|text| !text.is_empty()).collect(),
                };
            }
            "reasoning_effort" => {
                prompt.effort = Effort::nearest(value, &mut prompt.dropped);
                prompt.shows_reasoning = true;
            }
            "response_format" => {
                prompt.format = Format::read(
                    "response_format",
                    value.get("type"),
                    value.get("json_schema"),
                    Strictness::Loose,
                )?
            }
            "n" if value.as_u64() <= Some(1) => {}
            "modalities" if value.items().all(|modality| modality.is("text")) => {}
            "logprobs" | "logit_bias" | "functions"
                if !value.is_filled() || value.as_bool() == Some(false) => {}
            field @ ("n" | "modalities" | "audio" | "logprobs" | "logit_bias" | "functions"
            | "web_search_options") => {
                return Err(Inexpressible::unmatched(field));
            }
            other => prompt.dropped.add(other),
        }
    }

    let choice = root.get("tool_choice");
    let name = |tool: Value<'a>| {
        flat_name("", tool.get("function").or(tool.get("custom")).get("name").escaped())
    };
    match choice.get("allowed_tools") {
        subset if subset.is_object() => {
            prompt.allow_only(&subset.get("tools").items().map(name).collect(), subset.get("mode"));
        }
        _ if choice.is_object() => prompt.choice = Some(Choice::Tool(name(choice))),
        _ => prompt.choice = Choice::read_mode(choice)?,
    }
    Ok(())
}

fn read_tool<'a>(tool: Value<'a>, prompt: &mut Prompt<'a>) -> Result<(), Inexpressible> {
    match (tool.get("function"), tool.get("custom")) {
        (function, _) if function.is_object() => {
            prompt.declare_function("", function, function.get("parameters"))
        }
        (_, custom) if custom.is_object() => prompt.declare_custom("", custom),
        _ => {
            return Err(Inexpressible::unmatched(&format!("tools.{}", tool.get("type").escaped())));
        }
    }
    prompt.check_size()
}

fn read_message<'a>(message: Value<'a>, prompt: &mut Prompt<'a>) -> Result<(), Inexpressible> {
    if let Some(key) = ["function_call", "audio"].into_iter().find(|key| message.get(key).is_set())
    {
        return Err(Inexpressible::unmatched(&format!("messages.{key}")));
    }
    let parts = read_content(message.get("content").or(message.get("refusal")))?;
    let role = message.get("role").escaped();
    if role != "tool" && message.get("name").is_filled() {
        prompt.dropped.add("messages.name");
    }
    match role {
        "user" => prompt.items.extend(parts.into_iter().map(Item::User)),
        "system" | "developer" => prompt.extend_with_text(parts, Item::System)?,
        "tool" => {
            prompt.items.push(Item::Result {
                id: message.get("tool_call_id").escaped().into(),
                parts,
                is_error: false,
            });
        }
        "assistant" => {
            if ["reasoning_content", "reasoning", "reasoning_details"]
                .iter()
                .any(|key| message.get(key).is_filled())
            {
                prompt.dropped.add("reasoning");
            }
            prompt.extend_with_text(parts, Item::Assistant)?;
            prompt.items.extend(message.get("tool_calls").items().map(read_call));
        }
        _ => return Err(Inexpressible::unmatched("messages.role")),
    }
    Ok(())
}

fn read_call(call: Value<'_>) -> Item<'_> {
    let (function, custom) = (call.get("function"), call.get("custom"));
    let arguments = match custom.is_object() {
        true => Arguments::Custom(custom.get("input").escaped()),
        false => Arguments::of(function.get("arguments")),
    };
    let name = flat_name("", function.or(custom).get("name").escaped());
    Item::ToolCall { id: call.get("id").escaped().into(), name, arguments }
}

fn read_content(content: Value<'_>) -> Result<Parts<'_>, Inexpressible> {
    if content.is_string() {
        return Ok([Part::Text(content.escaped().into())].into());
    }
    if content.is_set() && !content.is_array() {
        return Err(Inexpressible::unmatched("messages.content"));
    }
    content
        .items()
        .map(|part| {
            let (image, file) = (part.get("image_url"), part.get("file"));
            Ok(match part.get("type").escaped() {
                "text" | "refusal" => {
                    Part::Text(part.get("text").or(part.get("refusal")).escaped().into())
                }
                "image_url" => Part::Image {
                    source: Source::of_url(image.get("url").or(image).escaped()),
                    detail: image.get("detail").escaped(),
                },
                "file" => Part::File {
                    source: Source::of_file_data(file.get("file_data").escaped()),
                    name: file.get("filename").escaped(),
                },
                other => return Err(Inexpressible::unmatched(other)),
            })
        })
        .collect()
}
