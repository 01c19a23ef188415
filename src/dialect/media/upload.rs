//! A request whose body is a form. The rest of the gateway reads a JSON summary of it.
//!
//! The summary has each text field, and each file's digest, size and length in time. It does not
//! depend on the form's boundary, which an SDK chooses anew for each retry of the same call.

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use serde_json::{Map, Value, json};

use super::Task;
use crate::dialect::Operation;
use crate::error::Refusal;
use crate::wire::audio;
use crate::wire::form::{self, Part};

#[derive(Debug)]
pub struct Upload {
    /// All but the model.
    parts: Vec<Part>,
    /// It is made from a digest of the parts, so none of them can hold it.
    boundary: String,
}

impl Upload {
    /// The request's `Content-Type`, if its body is to be read as a form.
    pub fn announced(operation: Operation, headers: &HeaderMap) -> Result<Option<String>, Refusal> {
        let Some(task) = operation.task() else { return Ok(None) };
        let content_type = headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let form = content_type.filter(|it| {
            it.get(..FORM.len()).is_some_and(|start| start.eq_ignore_ascii_case(FORM))
        });
        match (task, form) {
            (Task::Speak | Task::Moderate, _) => Ok(None),
            (Task::GenerateImage | Task::EditImage, None) => Ok(None),
            (_, Some(form)) => Ok(Some(form.to_owned())),
            (_, None) => Err(Refusal::invalid(format!("The request body must be {FORM}."))),
        }
    }

    /// Returns the summary too.
    pub fn parse(content_type: &str, body: Bytes) -> Result<(Self, Vec<u8>), Refusal> {
        let mut parts = form::parse(content_type, body).map_err(|error| {
            Refusal::invalid(format!("The request body is not acceptable {FORM}: {error:.200}."))
        })?;
        let mut fields = Map::new();
        for part in &parts {
            // Under this name the id of a stored file is found, as in `images[][file_id]`.
            let is_file_id = part.name.to_ascii_lowercase().contains("[file_id]");
            let (name, value) = (if is_file_id { "file_id" } else { &part.name }, summarise(part));
            let meant = ACTED_ON.iter().find(|it| it.eq_ignore_ascii_case(name));
            match (meant, fields.get_mut(name)) {
                (Some(meant), _) if *meant != name => {
                    return Err(Refusal::invalid(format!("`{name}` must be spelled `{meant}`.")));
                }
                (Some(_), Some(_)) => {
                    let message = format!("The form has the field `{name}` twice. Send it once.");
                    return Err(Refusal::invalid(message));
                }
                (_, Some(Value::Array(values))) => values.push(value),
                (_, Some(first)) => *first = Value::Array(vec![first.take(), value]),
                (_, None) => drop(fields.insert(name.to_owned(), value)),
            }
        }
        parts.retain(|part| part.name != "model");
        let summary = Value::Object(fields).to_string().into_bytes();
        Ok((Self { parts, boundary: sha256(&summary) }, summary))
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.parts.iter().map(|part| part.data.len()).sum()
    }

    pub fn content_type(&self) -> HeaderValue {
        HeaderValue::try_from(format!("{FORM}; boundary={}", self.boundary))
            .expect("hex digits are a valid header value")
    }

    pub(in crate::dialect) fn body(&self, model: &str) -> Vec<Bytes> {
        let data = model.to_owned().into();
        let model = Part { name: "model".into(), file_name: None, content_type: None, data };
        form::write([&model].into_iter().chain(&self.parts), &self.boundary)
    }
}

/// A value that is not of its field's type stays a string, and is refused as it would be in JSON.
fn summarise(Part { name, file_name, data, .. }: &Part) -> Value {
    let is_field = file_name.is_none() && data.len() <= LONGEST_TEXT;
    let Some(text) = is_field.then(|| str::from_utf8(data).ok()).flatten() else {
        let seconds = (name == "file").then(|| audio::length(data)).flatten();
        let seconds = seconds.map(|it| it.as_secs_f64());
        return json!({ "sha256": sha256(data), "bytes": data.len(), "seconds": seconds });
    };
    let typed = match name.as_str() {
        "n" | "partial_images" | "frame_count" => text.parse::<u64>().ok().map(Value::from),
        "stream" => text.to_ascii_lowercase().parse::<bool>().ok().map(Value::from),
        _ => None,
    };
    typed.unwrap_or_else(|| text.into())
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

const FORM: &str = "multipart/form-data";
/// The fields of which the gateway and the provider must read the same value.
const ACTED_ON: [&str; 12] = [
    "file",
    "frame_count",
    "model",
    "n",
    "output_format",
    "partial_images",
    "previous_request_id",
    "quality",
    "response_format",
    "size",
    "stream",
    "svg[model]",
];
/// A longer field is encoded data, and no prompt.
const LONGEST_TEXT: usize = 128 << 10;
