//! Makes a history that several providers wrote acceptable to one of them, within one API.
//!
//! Only what that provider would refuse is touched. A history that it wrote alone passes unchanged.

use super::quirks::{BRIDGE, Echo, IdRule, UNSIGNED_CALL};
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
    let takes_anything =
        quirks.tool_ids.is_none() && !quirks.thought_signatures && quirks.user_after_tool;
    if echo.is_none() && takes_anything {
        return;
    }
    let mut follows_tool = false;
    for message in root.get("messages").items() {
        let role = message.get("role");
        if std::mem::replace(&mut follows_tool, role.is("tool"))
            && role.is("user")
            && !quirks.user_after_tool
        {
            splice.replace(message, format!("{BRIDGE},{}", message.json()));
            continue;
        }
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
                    .chain((!quirks.writes_reasoning).then_some("reasoning"))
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
    let has_lost_thinking = mend_blocks(root, edits, splice);
    if has_lost_thinking {
        dropped.add("thinking");
    }
    if (has_lost_thinking || edits.provenance.is_translated)
        && root.get("thinking").get("type").is("enabled")
        && !may_go_on_thinking(&current_turn(root), edits)
    {
        messages::disable_thinking(splice, root);
        dropped.add("thinking");
    }
}

/// Fits the ids, and takes out the thinking that would be refused. Says whether there was any.
fn mend_blocks<'a>(root: Value<'a>, edits: &Edits<'_>, splice: &mut Splice<'a>) -> bool {
    let id_rule = edits.quirks.tool_ids.filter(|_| edits.provenance.is_mixed);
    let mut has_lost_thinking = false;
    splice.retain(root.get("messages"), |splice, message| {
        let mut has_lost_block = false;
        let kept = splice.retain(message.get("content"), |splice, block| {
            fit_id(splice, id_rule, block.get("tool_use_id").or(block.get("id")));
            let is_refused = is_refused_thinking(block, edits);
            has_lost_block |= is_refused;
            !is_refused
        });
        has_lost_thinking |= has_lost_block;
        kept > 0 || !has_lost_block
    });
    has_lost_thinking
}

fn is_refused_thinking(block: Value<'_>, edits: &Edits<'_>) -> bool {
    let Provenance { is_mixed, is_translated, is_foreign } = edits.provenance;
    if !messages::is_thinking(block) {
        return false;
    }
    if block.get("signature").or(block.get("data")).is_filled() {
        return is_foreign;
    }
    // An unsigned block is the server's own if nobody else writes on its route. So it is if the
    // server takes no other's signatures, since it then makes none that count.
    let may_be_anothers =
        (is_mixed || is_translated) && edits.quirks.foreign_reasoning != Some(false);
    edits.quirks.signed_thinking || may_be_anothers
}

/// The assistant's messages since the latest prompt.
fn current_turn(root: Value<'_>) -> Vec<Value<'_>> {
    let mut turn = Vec::new();
    for message in root.get("messages").items() {
        let (role, mut blocks) = (message.get("role"), message.get("content").items());
        if role.is("assistant") {
            turn.push(message);
        } else if role.is("user") && !blocks.any(|block| block.get("type").is("tool_result")) {
            turn.clear();
        }
    }
    turn
}

/// Manual thinking cannot be switched on in the middle of a turn that another model had a part in.
///
/// Claude may think only at the start of a turn, so a later step without thinking is no proof of
/// another model. The calls' ids tell: Claude's have `toolu_` in them, at any of its hosts.
fn may_go_on_thinking(turn: &[Value<'_>], edits: &Edits<'_>) -> bool {
    let opens_with_thinking = |message: &Value<'_>| {
        let first = message.get("content").first();
        messages::is_thinking(first) && !is_refused_thinking(first, edits)
    };
    let mut ids = turn.iter().flat_map(|it| it.get("content").items()).map(|block| block.get("id"));
    let is_all_claudes = ids.all(|id| !id.is_set() || id.escaped().contains("toolu_"));
    turn.last().is_none_or(opens_with_thinking)
        || is_all_claudes && turn.first().is_some_and(opens_with_thinking)
}

fn fit_id<'a>(splice: &mut Splice<'a>, rule: Option<IdRule>, id: Value<'a>) {
    if let Some(rule) = rule.filter(|rule| id.is_string() && !rule.allows(id.escaped())) {
        splice.replace(id, quote(&rule.fit(id.escaped())));
    }
}
