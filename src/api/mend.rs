//! Makes a history that several providers wrote acceptable to one of them, within one API.
//!
//! Only what that provider would refuse is touched. A history that it wrote alone passes unchanged.

use super::quirks::{Echo, IdRule, UNSIGNED_CALL};
use super::{Api, Dropped, Edits, messages, responses};
use crate::wire::json::{Splice, Value, quote};

/// Where a request's history can have come from, as far as its route tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Provenance {
    /// The route has several upstreams.
    pub is_mixed: bool,
    /// Some of its targets are reached by translation.
    pub is_translated: bool,
    /// Its signed or encrypted reasoning is not valid at this target.
    pub is_foreign: bool,
}

pub(super) fn mend<'a>(
    api: Api,
    root: Value<'a>,
    edits: &Edits<'_>,
    splice: &mut Splice<'a>,
    dropped: &mut Dropped,
) {
    if edits.is_substitute
        && api != Api::Gemini
        && edits.quirks.fixed_sampling.contains(edits.model)
    {
        for key in
            ["temperature", "top_p", "top_k"].into_iter().filter(|key| root.get(key).is_set())
        {
            splice.remove(root, key);
            dropped.add(key);
        }
    }
    match api {
        Api::Chat if edits.provenance.is_mixed => mend_chat(root, edits, splice, dropped),
        Api::Responses => mend_responses(root, edits, splice, dropped),
        Api::Messages => mend_messages(root, edits, splice, dropped),
        Api::Chat | Api::Gemini => {}
    }
}

fn mend_chat<'a>(
    root: Value<'a>,
    edits: &Edits<'_>,
    splice: &mut Splice<'a>,
    dropped: &mut Dropped,
) {
    let quirks = edits.quirks;
    // A translated answer has reasoning only if an effort was asked for.
    let is_ours = edits.provenance.is_translated && root.get("reasoning_effort").is_set();
    let echo = quirks.reasoning_content.or(is_ours.then_some(Echo::Refused));
    if echo.is_none() && quirks.tool_ids.is_none() && !quirks.thought_signatures {
        return;
    }
    for message in root.get("messages").items() {
        let calls = message.get("tool_calls");
        fit_id(splice, quirks.tool_ids, message.get("tool_call_id"));
        for call in calls.items() {
            fit_id(splice, quirks.tool_ids, call.get("id"));
        }
        if quirks.thought_signatures && !calls.first().get("extra_content").is_set() {
            splice.set(calls.first(), "extra_content", UNSIGNED_CALL);
        }
        match echo {
            Some(Echo::Refused) => {
                for key in ["reasoning_content", "reasoning_details"]
                    .into_iter()
                    .filter(|key| message.get(key).exists())
                {
                    splice.remove(message, key);
                    dropped.add(key);
                }
                if !quirks.thought_signatures {
                    calls.items().for_each(|call| splice.remove(call, "extra_content"));
                }
            }
            Some(Echo::Required)
                if calls.is_filled() && !message.get("reasoning_content").is_set() =>
            {
                splice.set(message, "reasoning_content", r#""""#);
            }
            _ => {}
        }
    }
}

fn mend_responses<'a>(
    root: Value<'a>,
    edits: &Edits<'_>,
    splice: &mut Splice<'a>,
    dropped: &mut Dropped,
) {
    let input = root.get("input");
    let is_reasoning = |item: Value<'_>| item.get("type").is("reasoning");
    let is_foreign = edits.provenance.is_foreign && input.items().any(is_reasoning);
    splice.retain(input, |splice, item| {
        fit_id(
            splice,
            edits.quirks.tool_ids.filter(|_| edits.provenance.is_mixed).map(|_| IdRule::Plain),
            item.get("call_id"),
        );
        if !is_foreign && !responses::is_translated_id(item.get("id")) {
            return true;
        }
        // By its id a provider would look for the item, and for the reasoning that led to it.
        if item.get("call_id").is_set() || item.get("role").is_set() {
            splice.remove(item, "id");
        }
        if is_reasoning(item) {
            dropped.add("reasoning");
        }
        !is_reasoning(item)
    });
}

fn mend_messages<'a>(
    root: Value<'a>,
    edits: &Edits<'_>,
    splice: &mut Splice<'a>,
    dropped: &mut Dropped,
) {
    let Provenance { is_mixed, is_translated, is_foreign } = edits.provenance;
    // A server that takes no other's signatures makes none that count, and takes its own blocks back.
    let needs_signature = edits.quirks.foreign_reasoning != Some(false);
    let is_void = |block: Value<'_>| {
        let is_signed = block.get("signature").or(block.get("data")).is_filled();
        messages::is_thinking(block) && if is_signed { is_foreign } else { needs_signature }
    };
    let mut any_void = false;
    splice.retain(root.get("messages"), |splice, message| {
        let content = message.get("content");
        let kept = splice.retain(content, |splice, block| {
            fit_id(
                splice,
                edits.quirks.tool_ids.filter(|_| is_mixed),
                block.get("tool_use_id").or(block.get("id")),
            );
            any_void |= is_void(block);
            !is_void(block)
        });
        kept > 0 || !content.items().any(is_void)
    });
    if any_void {
        dropped.add("thinking");
    }

    // Manual thinking cannot be switched on in the middle of a turn that another model had a part in.
    if (any_void || is_translated) && root.get("thinking").get("type").is("enabled") {
        let has_block = |message: Value<'_>, kind| {
            message.get("content").items().any(|block| block.get("type").is(kind))
        };
        let all: Vec<_> = root.get("messages").items().collect();
        let prompt =
            all.iter().rposition(|it| it.get("role").is("user") && !has_block(*it, "tool_result"));
        let turn: Vec<_> =
            all[prompt.unwrap_or(0)..].iter().filter(|it| it.get("role").is("assistant")).collect();
        let has_thought = |message: &&Value<'_>| {
            let first = message.get("content").first();
            messages::is_thinking(first) && !is_void(first)
        };
        let mut ids =
            turn.iter().flat_map(|it| it.get("content").items()).map(|block| block.get("id"));
        let is_all_claudes = ids.all(|id| !id.is_set() || id.escaped().contains("toolu_"));
        let may_go_on = turn.last().is_none_or(has_thought)
            || is_all_claudes && turn.first().is_some_and(has_thought);
        if !may_go_on {
            messages::disable_thinking(splice, root);
            dropped.add("thinking");
        }
    }
}

fn fit_id<'a>(splice: &mut Splice<'a>, rule: Option<IdRule>, id: Value<'a>) {
    if let Some(rule) = rule.filter(|rule| id.is_string() && !rule.allows(id.escaped())) {
        splice.replace(id, quote(&rule.fit(id.escaped())));
    }
}
