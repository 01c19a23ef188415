//! A history that several providers wrote is repaired for the one that gets it.

use serde_json::{Value, json};

use super::requests::request_with;
use crate::harness::Api::{Chat, Messages, Responses};
use crate::harness::{Answer, Api, Call, Pair, Reply, ToolCall};

const FELL_BACK: &[&str] = &["failed provider_error", "fell_back provider_error", "served ok"];

/// A Messages tool loop with manual thinking, after one turn with these blocks and then a call.
fn thinking_loop(blocks: &[Value], id: &str) -> Call {
    let content = [blocks, &[ToolCall::new("fare").id(id).written(Messages)]].concat();
    let messages = json!([
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": content},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "900"}]},
    ]);
    let thinking = json!({"type": "enabled", "budget_tokens": 1024});
    request_with(Messages, &json!({"messages": messages, "thinking": thinking, "max_tokens": 2048}))
}

fn signed_loop() -> Call {
    let signed = json!({"type": "thinking", "thinking": "Private.", "signature": "c2ln"});
    thinking_loop(&[signed, json!({"type": "redacted_thinking", "data": "c2ln"})], "toolu_1")
}

fn encrypted_loop() -> Call {
    let summary = json!([{"type": "summary_text", "text": "Private."}]);
    let input = json!([
        {"role": "user", "content": "Go."},
        {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "c2ln"},
        ToolCall::new("fare").written(Responses),
        {"type": "function_call_output", "call_id": "fare", "output": "900"},
    ]);
    request_with(Responses, &json!({"input": input}))
}

#[track_caller]
fn assert_has_the_loop_and_no_reasoning(body: &str) {
    assert!(body.contains("fare in 東京") && body.contains("900"), "{body}");
    for trace in ["Private.", "c2ln", "rs_1", "fc_fare", "thinking"] {
        assert!(!body.contains(trace), "{body}");
    }
}

#[tokio::test]
async fn signed_and_encrypted_reasoning_goes_only_where_it_is_valid() {
    let usual = Pair::translating("").await;
    let reversed = Pair::translating(
        "upstreams.spare-messages.quirks.foreign_reasoning = false
        upstreams.spare-responses.quirks.foreign_reasoning = true",
    )
    .await;
    let rows = [
        (&usual, Messages, Messages, true),
        (&reversed, Messages, Messages, false),
        (&usual, Messages, Chat, false),
        (&reversed, Messages, Responses, false),
        (&usual, Responses, Responses, false),
        (&reversed, Responses, Responses, true),
        (&usual, Responses, Chat, false),
        (&usual, Responses, Messages, false),
    ];
    for (pair, from, to, is_valid) in rows {
        let (call, name) = match from {
            Messages => (signed_loop().via_either(from, to), "thinking"),
            _ => (encrypted_loop().via_either(from, to), "reasoning"),
        };
        pair.primary.once(Reply::error(500));

        let dropped = pair.dropped(&pair.gateway.send(&call).await, FELL_BACK).await;

        assert_eq!(pair.primary.last().body, call.text());
        assert_eq!(dropped.contains(&name.to_owned()), !is_valid, "{from:?} to {to:?}");
        match is_valid {
            true => assert_eq!(pair.fallback.last().body, call.text()),
            false => assert_has_the_loop_and_no_reasoning(&pair.fallback.last().body),
        }
    }
}

#[tokio::test]
async fn reasoning_that_is_turned_down_is_taken_out_once_if_another_upstream_may_have_written_it() {
    let pair = Pair::translating("").await;
    let rows = [
        (
            Messages,
            signed_loop(),
            json!({"message": "messages.1.content.0: Invalid `signature` in `thinking` block"}),
        ),
        (
            Responses,
            encrypted_loop(),
            json!({"code": "invalid_encrypted_content", "message": "Not ours."}),
        ),
    ];
    for (api, call, error) in rows {
        let (rejection, mixed) =
            (Reply::json(400, &json!({"error": error})), call.clone().via_either(api, api));
        pair.primary.once(rejection.clone());
        let response = pair.gateway.send(&mixed).await;
        pair.assert_decisions(
            &response,
            &["failed caller_error", "retried caller_error", "served ok"],
        )
        .await;
        assert_has_the_loop_and_no_reasoning(&pair.primary.last().body);

        pair.primary.always(rejection);
        for (call, attempts) in [(mixed, "2"), (call.via(api), "1")] {
            let response = pair.gateway.send(&call).await;
            assert_eq!(response.error().as_ref(), Some(&error));
            assert_eq!(response.header("x-fuseline-attempts"), Some(attempts));
        }
        pair.primary.recover();
    }
    assert_eq!(pair.fallback.calls(), 0);
}

/// The answer that a client gets while its primary is down and a Chat fallback reasons and calls a tool.
async fn answered_by_fallback(pair: &Pair, api: Api, fields: Value) -> Value {
    let call = ToolCall::new("fare").written(Chat);
    let message =
        json!({"reasoning_content": "Private.", "content": "Looking.", "tool_calls": [call]});
    pair.primary.once(Reply::error(500));
    pair.fallback.once(Reply::json(200, &json!({"choices": [{"message": message}]})));
    pair.gateway.send(&request_with(api, &fields).via_either(api, Chat)).await.assert_ok().json()
}

#[tokio::test]
async fn a_messages_history_loses_unsigned_thinking_and_thinking_resumes_at_the_next_prompt() {
    let pair = Pair::translating("").await;
    let answer =
        answered_by_fallback(&pair, Messages, json!({"thinking": {"type": "adaptive"}})).await;
    let blocks = &answer["content"].as_array().unwrap()[..2];
    assert_eq!(blocks[0], json!({"type": "thinking", "thinking": "Private.", "signature": ""}));

    for blocks in [blocks, &blocks[1..]] {
        let call = thinking_loop(blocks, "fare").via_either(Messages, Chat);
        let (sent, dropped) = pair.translate(&call).await;
        assert_has_the_loop_and_no_reasoning(&sent.to_string());
        assert_eq!(dropped, ["thinking"]);

        let mut turns =
            call.text().parse::<Value>().unwrap()["messages"].as_array().unwrap().clone();
        turns.extend([
            json!({"role": "assistant", "content": "900."}),
            json!({"role": "user", "content": "Next."}),
        ]);
        let (sent, _) = pair.translate(&call.set("/messages", turns)).await;
        assert_eq!(sent["thinking"]["type"], "enabled");
        assert_eq!(sent["messages"][1]["content"][0]["text"], "Looking.");
    }
}

#[tokio::test]
async fn a_responses_history_loses_what_translation_made_up() {
    let pair = Pair::translating("").await;
    let answer =
        answered_by_fallback(&pair, Responses, json!({"reasoning": {"effort": "low"}})).await;
    assert_eq!(answer["output"][0]["summary"][0]["text"], "Private.");
    let mut input = answer["output"].as_array().unwrap().clone();
    input.push(json!({"type": "function_call_output", "call_id": "fare", "output": "900"}));

    let (sent, dropped) = pair
        .translate(&request_with(Responses, &json!({"input": input})).via_either(Responses, Chat))
        .await;

    for item in &mut input {
        item.as_object_mut().unwrap().remove("id");
    }
    assert_eq!(sent["input"], json!(input[1..]));
    assert_eq!(dropped, ["reasoning"]);

    let stateful = request_with(Responses, &json!({"previous_response_id": answer["id"]}));
    let response = pair.gateway.send(&stateful.via_either(Responses, Chat)).await;
    assert!(response.assert_error(400, "invalid_request").contains("`previous_response_id`"));

    let reference = json!({"type": "item_reference", "id": answer["output"][1]["id"]});
    let stateful = request_with(Responses, &json!({"input": [reference]}));
    let response = pair.gateway.send(&stateful.via_either(Responses, Chat)).await;
    assert!(
        response.assert_error(400, "invalid_request").contains("`item_reference` names an answer")
    );
}

#[tokio::test]
async fn a_chat_history_loses_translated_reasoning() {
    let pair = Pair::translating("").await;
    let thought = r#""content":[{"type":"thinking","thinking":"Private.","signature":"c2ln"},"#;
    let reply = Answer::new(Messages).wire(false).replace(r#""content":["#, thought);
    pair.primary.once(Reply::error(500));
    pair.fallback.once(Reply::new(200, "application/json").send([reply]));
    let call = request_with(Chat, &json!({"reasoning_effort": "low"})).via_either(Chat, Messages);
    let response = pair.gateway.send(&call).await;
    let message = &response.json()["choices"][0]["message"];
    assert!(message["reasoning_content"] == "Private." && !response.body.contains("c2ln"));

    let (sent, dropped) = pair.translate(&call.set("/messages", json!([message]))).await;

    assert_eq!(sent["messages"], json!([{"role": "assistant", "content": message["content"]}]));
    assert_eq!(dropped, ["reasoning_content"]);
}

#[tokio::test]
async fn state_stays_with_the_provider_that_holds_it() {
    let pair = Pair::translating("").await;
    pair.primary.always(Reply::error(500));
    for (from, field) in [(Responses, "previous_response_id"), (Messages, "container")] {
        for to in Api::TRANSLATED {
            let call = request_with(from, &json!({field: "held_1"})).via_either(from, to);
            let message = pair.gateway.send(&call).await.assert_error(503, "upstreams_unavailable");
            assert!(message.contains(&format!("`{field}`")), "{message}");
            assert_eq!(pair.primary.last().body, call.text());
        }
    }
    assert_eq!(pair.fallback.calls(), 0);
}
