//! Makes up the smallest arguments that a tool's JSON Schema is likely to accept.
//!
//! The result depends on the schema alone, so a looping model repeats itself exactly. The work is
//! bounded whatever the schema, recursive ones included.

use serde_json::{Map, Value, json};

pub(super) fn example_arguments(schema: &Value) -> Value {
    match (Walk { root: schema, visits_left: MAX_VISITS }).example(schema) {
        arguments @ Value::Object(_) => arguments,
        _ => json!({}),
    }
}

struct Walk<'a> {
    root: &'a Value,
    visits_left: u32,
}

impl Walk<'_> {
    fn example(&mut self, schema: &Value) -> Value {
        let Some(visits_left) = self.visits_left.checked_sub(1) else { return Value::Null };
        self.visits_left = visits_left;

        let given = [&schema["const"], &schema["default"], &schema["enum"][0]];
        if let Some(value) = given.into_iter().find(|value| !value.is_null()) {
            return value.clone();
        }
        let pointer = schema["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
        let referred = pointer.and_then(|pointer| self.root.pointer(pointer));
        let branch = ["anyOf", "oneOf", "allOf"].iter().find_map(|key| schema[key].get(0));
        if let Some(inner) = referred.or(branch.filter(|_| schema["properties"].is_null())) {
            return self.example(inner);
        }

        let kind = schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or("object");
        // Gemini spells types in capitals.
        match kind.to_ascii_lowercase().as_str() {
            "string" => json!(EXAMPLE_TEXT),
            "integer" | "number" => schema.get("minimum").cloned().unwrap_or(json!(1)),
            "boolean" => json!(false),
            "null" => Value::Null,
            "array" => {
                let length = schema["minItems"].as_u64().unwrap_or(1).min(self.visits_left.into());
                (0..length).map(|_| self.example(&schema["items"])).collect()
            }
            _ => {
                let required = schema["required"].as_array().into_iter().flatten();
                let names = required.filter_map(Value::as_str).take(self.visits_left as usize);
                let fields =
                    names.map(|name| (name.into(), self.example(&schema["properties"][name])));
                Value::Object(fields.collect::<Map<_, _>>())
            }
        }
    }
}

pub(super) const EXAMPLE_TEXT: &str = "example";
/// Also bounds the depth, and keeps it within what `serde_json` will read back.
const MAX_VISITS: u32 = 100;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_required_fields_only() {
        let schema = json!({
            "type": "OBJECT",
            "required": ["city", "nights", "room", "guests"],
            "properties": {
                "city": {"anyOf": [{"type": "string"}, {"type": "null"}]},
                "nights": {"type": "integer", "minimum": 2},
                "room": {"$ref": "#/$defs/room"},
                "guests": {"type": "array", "items": {"type": ["boolean", "null"]}},
                "note": {"type": "string"},
            },
            "$defs": {"room": {"enum": ["single", "double"]}},
        });
        let expected = json!({"city": "example", "nights": 2, "room": "single", "guests": [false]});
        assert_eq!(example_arguments(&schema), expected);
    }

    #[test]
    fn a_recursive_schema_ends() {
        let node = json!({"$ref": "#"});
        let tree = json!({"required": ["a", "b"], "properties": {"a": node, "b": node}});
        assert!(example_arguments(&tree).to_string().len() < 2000);
        assert_eq!(example_arguments(&node), json!({}));
    }
}
