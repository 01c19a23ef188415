//! Gemini, where every key has two spellings and a list of one may be written as its item.

use serde_json::json;

use super::{Sieve, Work};
use crate::dialect::gemini::either;
use crate::wire::json::{Splice, Value};

pub(super) fn mask<'a>(work: &mut Work<'a>, root: Value<'a>) {
    let Work { splice, tools } = work;
    let mut has_functions = false;
    let declared = root.get("tools");
    let any_left = sift(splice, declared, |splice, entry| {
        let mut any_left = false;
        for (key, tool) in entry.members() {
            let is_kept = if key.is("functionDeclarations") || key.is("function_declarations") {
                let any = sift(splice, tool, |_, it| {
                    tools.keeps(&[&it.get("name").as_str().unwrap_or_default()])
                });
                has_functions |= any;
                any
            } else {
                !tool.is_set() || tools.keeps(&[&key.as_str().unwrap_or_default()])
            };
            if !is_kept {
                splice.remove_child(entry, key);
            }
            any_left |= is_kept && tool.is_set();
        }
        any_left
    });

    for key in ["toolConfig", "tool_config"] {
        let config = root.get(key);
        let calling = either(config, ["functionCallingConfig", "function_calling_config"]);
        repair_choice(splice, tools, calling);
        if !has_functions && !tools.removed.is_empty() {
            splice.remove(config, "functionCallingConfig");
            splice.remove(config, "function_calling_config");
        }
        if !any_left && declared.is_filled() {
            splice.remove(root, key);
        }
    }
    if !any_left && declared.is_filled() {
        splice.remove(root, "tools");
    }

    let Some(notice) = tools.notice() else { return };
    let part = json!({ "text": notice });
    let system = either(root, ["systemInstruction", "system_instruction"]);
    if system.get("parts").is_array() {
        splice.push(system.get("parts"), part.to_string());
    } else if system.is_set() {
        splice.append(system.get("parts").get("text"), &format!("\n\n{notice}"));
    } else {
        splice.remove(root, "system_instruction");
        splice.set(root, "systemInstruction", json!({ "parts": [part] }).to_string());
    }
}

fn repair_choice<'a>(splice: &mut Splice<'a>, tools: &mut Sieve<'_>, calling: Value<'a>) {
    for key in ["allowedFunctionNames", "allowed_function_names"] {
        let names = calling.get(key);
        let permits =
            |_: &mut _, name: Value<'_>| tools.mask.permits(&name.as_str().unwrap_or_default());
        if names.is_filled() && splice.retain(names, permits) == 0 {
            let is_forced = calling.get("mode").contents().eq_ignore_ascii_case(b"any");
            if is_forced {
                tools.may_force(&[&names.first().as_str().unwrap_or_default()]);
            }
            splice.remove(calling, key);
            // A subset with nothing left in it must not come to mean every tool.
            splice.set(calling, "mode", if is_forced { r#""AUTO""# } else { r#""NONE""# });
        }
    }
}

/// Filters a list, and says whether any of it is left.
fn sift<'a>(
    splice: &mut Splice<'a>,
    list: Value<'a>,
    mut keep: impl FnMut(&mut Splice<'a>, Value<'a>) -> bool,
) -> bool {
    if list.is_object() { keep(splice, list) } else { splice.retain(list, keep) > 0 }
}
