//! A client's request: validated once, never changed, and edited afresh for each attempt.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use super::content::Content;
use super::endpoint::Framing;
use super::estimate::InputSize;
use super::extras::Extras;
use super::media::{Order, ReplyBody, Task, Upload};
use super::names::Names;
use super::quirks::Quirks;
use super::usage::MAX_COUNT;
use super::{Api, Dropped, Endpoint, Masked, Operation, Provenance, history, tool_list, unlisted};
use crate::error::Refusal;
use crate::policy::{Mask, ToolUse};
use crate::wire::json::{Document, Splice, Value, quote};

#[derive(Debug)]
pub struct Request {
    /// What the body was written for.
    pub endpoint: Endpoint,
    /// The API of the client's reply. It is the endpoint's, unless the body came to another's path.
    pub client_api: Api,
    pub model: String,
    /// Whether the reply is a stream: of events, or of sound.
    pub streams: bool,
    pub options: Options,
    pub input: InputSize,
    pub extras: Extras,
    /// Whether a mask has taken out tools that the client declared.
    pub has_lost_tools: bool,
    /// Present in a call for images, speech, transcription or moderation.
    pub order: Option<Arc<Order>>,
    /// Present if the body is a form, of which `document` is then the summary.
    pub upload: Option<Box<Upload>>,
    document: Document,
}

/// How an API's requests are read and edited.
pub trait RequestFormat {
    /// Refuses a kind of request that cannot be metered, and notes any model that its body names
    /// beside the one in its path. This comes before anything else is read.
    fn check(&self, _: &Endpoint, _root: Value<'_>, _: &mut Extras) -> Result<(), Refusal> {
        Ok(())
    }

    /// Checks the options of a generation that the gateway acts on.
    fn options(&self, root: Value<'_>, streams: bool, extras: &Extras) -> Result<Options, Refusal>;

    /// Changes what a target would refuse for a harmless reason, in a request written for another.
    fn fit_to_substitute<'a>(
        &self,
        _splice: &mut Splice<'a>,
        _root: Value<'a>,
        _edits: &Edits<'_>,
        _dropped: &mut Dropped,
    ) {
    }

    /// The body of the smallest generation, without its model and its output cap.
    fn ping(&self) -> serde_json::Value;

    /// The body of the smallest request to an endpoint for embeddings.
    fn embedding_ping(&self, _endpoint: &Endpoint, _model: &str) -> serde_json::Value {
        json!({ "input": PING })
    }

    fn names(&self) -> &'static Names;

    /// The state that is named deeper in a request than [`Self::names`] can tell.
    fn provider_state(&self, root: Value<'_>) -> Option<&'static str>;

    /// Whether a model's id stands for a prompt that the provider holds.
    fn names_stored_prompt(&self, _model: &str) -> bool {
        false
    }

    /// What a member of `owner` holds, at any depth, if the model may not read it as text.
    fn content<'a>(&self, owner: Value<'a>, key: &[u8], value: Value<'a>) -> Option<Content>;

    fn set_model<'a>(&self, splice: &mut Splice<'a>, root: Value<'a>, model: &str) {
        splice.set(root, "model", quote(model));
    }

    /// Lowers the output cap of a generation, and makes any other change that the target needs.
    fn edit<'a>(&self, splice: &mut Splice<'a>, request: &'a Request, edits: &Edits<'_>);
}

/// What a generation asks for, in terms common to the APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub output_cap: Option<u64>,
    pub choices: u64,
    /// Whether the API streams usage only on request, and the client did not ask for it.
    pub omits_usage: bool,
}

/// How one attempt differs from the client's request.
#[derive(Clone, Copy, Debug)]
pub struct Edits<'a> {
    pub model: &'a str,
    /// No more output than this may be asked for.
    pub output_cap: Option<u64>,
    /// The most uses of provider-run tools, for each limit that the API has. At least 1 is sent.
    pub max_tool_uses: Option<u64>,
    /// The most output for each use of an advisor. At least the API's minimum is sent.
    pub tool_output_cap: Option<u64>,
    pub quirks: &'a Quirks,
    /// Whether the config chose the model, in which case the request was written for another.
    pub is_substitute: bool,
    pub provenance: Provenance,
}

impl Request {
    pub fn parse(endpoint: Endpoint, body: Bytes) -> Result<Self, Refusal> {
        let body = if body.starts_with("\u{feff}".as_bytes()) { body.slice(3..) } else { body };
        let document = Document::parse(body).map_err(|error| {
            Refusal::invalid(format!("The request body is not acceptable JSON: {error}."))
        })?;
        let root = document.root();
        if !root.is_object() {
            return Err(Refusal::invalid("The request body must be a JSON object."));
        }
        reject_duplicate_keys(root)?;
        reject_wrong_case(root)?;
        let (dialect, mut extras) = (endpoint.api.dialect(), Extras::default());
        dialect.check(&endpoint, root, &mut extras)?;

        let generates = endpoint.operation == Operation::Generate;
        let (model, streams) = match &endpoint.in_path {
            Some(fields) => (fields.model.clone(), fields.framing == Framing::Events),
            None => {
                let default = endpoint.operation.task().and_then(Task::default_model);
                let model = root.get("model").as_str().or(default.map(Into::into));
                (model.unwrap_or_default().into_owned(), generates && flag(root, "stream")?)
            }
        };
        if model.is_empty() || model.len() > MAX_MODEL_LENGTH || model.contains(char::is_control) {
            return Err(Refusal::invalid(format!(
                "The request needs a `model`: a string of 1 to {MAX_MODEL_LENGTH} printable characters."
            )));
        }

        extras.stored_history = dialect.names_stored_prompt(&model);
        let input = InputSize::of(root, endpoint.operation, |value, content| {
            extras.note(dialect, value, content)
        });
        let task = endpoint.operation.task();
        let order = task.map(|task| Order::of(task, root, input, &mut extras)).transpose()?;
        let (streams, extras) = match &order {
            // It has none of a generation's options, and its `speed` is no service tier.
            Some(order) => (matches!(order.reply, ReplyBody::Events | ReplyBody::Audio), extras),
            None => (streams, extras.finish(dialect, root, &model)?),
        };
        let options =
            if generates { dialect.options(root, streams, &extras)? } else { Options::default() };
        Ok(Self {
            client_api: endpoint.api,
            endpoint,
            model,
            streams,
            options,
            input,
            extras,
            has_lost_tools: false,
            order: order.map(Arc::new),
            upload: None,
            document,
        })
    }

    /// A tiny request of the gateway's own, which shows whether `model` answers at all. It is sent
    /// the way that `like` is, and holds nothing else of it.
    pub fn health_check(api: Api, model: &str, like: &Self) -> Result<Self, Refusal> {
        let (endpoint, mut body) = match like.endpoint.operation {
            Operation::Embed => {
                (like.endpoint.clone(), api.dialect().embedding_ping(&like.endpoint, &like.model))
            }
            _ => (Endpoint::generation_by(api, model, like.streams), api.dialect().ping()),
        };
        if endpoint.in_path.is_none() {
            body["model"] = model.into();
            if like.streams {
                body["stream"] = true.into();
            }
        }
        Self::parse(endpoint, body.to_string().into())
    }

    /// The service tier or feature that it asks for, if that has a rate limit of its own.
    pub fn rate_limit_scope(&self) -> Option<&'static str> {
        let (root, known) = (self.root(), ["flex", "priority", "scale"]);
        if root.get("speed").is("fast") {
            return Some("fast");
        }
        let tier = root.get("service_tier").or(root.get("serviceTier"));
        let tier = tier.get("type").or(tier).as_str()?.to_ascii_lowercase();
        let is_usual = ["auto", "default", "standard", "standard_only", "on_demand", "unspecified"]
            .contains(&&*tier);
        (!is_usual).then(|| known.into_iter().find(|it| *it == tier).unwrap_or("other"))
    }

    pub fn root(&self) -> Value<'_> {
        self.document.root()
    }

    pub fn body(&self) -> &Bytes {
        self.document.text()
    }

    /// The memory that it holds beside [`Self::body`].
    pub fn index_size(&self) -> usize {
        self.document.index_size() + self.upload.as_ref().map_or(0, |upload| upload.size())
    }

    /// Whether its reply is sound, in which no event can be put.
    pub fn replies_with_audio(&self) -> bool {
        self.order.as_ref().is_some_and(|order| order.reply == ReplyBody::Audio)
    }

    /// Whether the model is offered any tool.
    pub fn declares_tools(&self) -> bool {
        self.input.has_tools()
    }

    /// The field that refers to something stored in one provider account, or that is not known
    /// and may do so.
    pub fn provider_state(&self) -> Option<&str> {
        let (api, root) = (self.endpoint.api, self.root());
        if self.endpoint.operation == Operation::Embed {
            return None;
        }
        if let Some(order) = &self.order {
            return order.provider_state;
        }
        if api.dialect().names_stored_prompt(&self.model) {
            return Some("model");
        }
        api.dialect().provider_state(root).or_else(|| unlisted::find_state(api, root))
    }

    /// The tool calls since the latest prompt, newest first.
    pub fn tool_uses(&self) -> impl Iterator<Item = ToolUse<'_>> {
        history::tool_uses(self.endpoint.api, self.root())
    }

    /// The body without the tools that `mask` forbids, or `None` if it needs no change.
    pub fn masked(&self, mask: &Mask, follows_wind_down: bool) -> Option<Masked> {
        tool_list::apply(self.endpoint.api, &self.document, mask, follows_wind_down)
    }

    /// The body of one attempt: the client's bytes with the edits applied.
    pub fn edited(&self, edits: &Edits<'_>, dropped: &mut Dropped) -> Vec<Bytes> {
        self.edit(edits, edits.model != self.model, dropped)
    }

    /// The same for a target that will be sent no `model` in the body, which often leaves nothing to edit.
    pub fn edited_but_for_model(&self, edits: &Edits<'_>, dropped: &mut Dropped) -> Vec<Bytes> {
        self.edit(edits, false, dropped)
    }

    /// Its document, if `pieces` are its own bytes and nothing else.
    pub fn document_of(&self, pieces: &[Bytes]) -> Option<&Document> {
        matches!(pieces, [only] if std::ptr::eq::<[u8]>(&**only, &**self.body()))
            .then_some(&self.document)
    }

    fn edit(&self, edits: &Edits<'_>, sets_model: bool, dropped: &mut Dropped) -> Vec<Bytes> {
        if let Some(upload) = &self.upload {
            return upload.body(edits.model);
        }
        let (root, dialect) = (self.root(), self.endpoint.api.dialect());
        let mut splice = Splice::default();
        if sets_model {
            dialect.set_model(&mut splice, root, edits.model);
        }
        if self.endpoint.operation == Operation::Generate {
            if edits.is_substitute && edits.quirks.fixed_sampling.contains(edits.model) {
                for key in
                    dialect.profile().sampling_keys.iter().filter(|key| root.get(key).is_set())
                {
                    splice.remove(root, key);
                    dropped.add(key);
                }
            }
            if edits.is_substitute || edits.provenance.is_fallback {
                dialect.fit_to_substitute(&mut splice, root, edits, dropped);
            }
            dialect.repair_history(&mut splice, root, edits, dropped);
            dialect.edit(&mut splice, self, edits);
            if !self.extras.tools.is_empty() {
                dialect.limit_tools(&mut splice, self, edits);
            }
        }
        splice.apply(self.document.text())
    }

    /// Whether the client allows more output than `cap`.
    pub fn exceeds(&self, cap: u64) -> bool {
        self.options.output_cap.is_none_or(|own| own > cap)
    }

    /// The cap that must replace the client's, if one must.
    pub(super) fn lowered_cap(&self, edits: &Edits<'_>) -> Option<u64> {
        edits.output_cap.filter(|cap| self.exceeds(*cap))
    }

    /// Frees the body, once no further attempt can need it.
    pub fn release_body(&mut self) {
        (self.document, self.upload) = (Document::default(), None);
    }
}

/// The whole prompt of a health check.
pub(super) const PING: &str = "ping";

impl Default for Options {
    fn default() -> Self {
        Self { output_cap: None, choices: 1, omits_usage: false }
    }
}

/// With a key given twice, the gateway and the provider might each act on a different value.
pub fn reject_duplicate_keys(object: Value<'_>) -> Result<(), Refusal> {
    match object.duplicate_key() {
        None => Ok(()),
        Some(key) => {
            let key: String = key.chars().take(64).collect();
            Err(Refusal::invalid(format!(
                "The request has a duplicate key, `{key}`. Send it once."
            )))
        }
    }
}

/// Go's decoder ignores case, so there a `"Stream"` would count although the gateway had missed it.
fn reject_wrong_case(root: Value<'_>) -> Result<(), Refusal> {
    const CHECKED: [&str; 9] = [
        "n",
        "stream",
        "tools",
        "functions",
        "tool_choice",
        "background",
        "max_tokens",
        "max_completion_tokens",
        "max_output_tokens",
    ];
    let has_capital = |key: &Value<'_>| key.decoded().iter().any(u8::is_ascii_uppercase);
    for key in root.members().map(|(key, _)| key).filter(has_capital).filter_map(Value::as_str) {
        if let Some(meant) = CHECKED.iter().find(|name| name.eq_ignore_ascii_case(&key)) {
            return Err(Refusal::invalid(format!("`{key}` must be spelled `{meant}`.")));
        }
    }
    Ok(())
}

/// The fields that the gateway acts on are typed strictly, since lax servers coerce them.
pub fn whole_number(object: Value<'_>, key: &str) -> Result<Option<u64>, Refusal> {
    let value = object.get(key);
    match value.as_u64() {
        Some(number) => Ok(Some(number.min(MAX_COUNT))),
        None if !value.is_set() => Ok(None),
        None => Err(Refusal::invalid(format!("`{key}` must be a whole number, zero or more."))),
    }
}

pub fn flag(object: Value<'_>, key: &str) -> Result<bool, Refusal> {
    let value = object.get(key);
    match value.as_bool() {
        Some(flag) => Ok(flag),
        None if !value.is_set() => Ok(false),
        None => Err(Refusal::invalid(format!("`{key}` must be true or false."))),
    }
}

pub fn choices(object: Value<'_>, key: &str) -> Result<u64, Refusal> {
    match whole_number(object, key)? {
        Some(count) if count > MAX_CHOICES => {
            Err(Refusal::invalid(format!("`{key}` must be at most {MAX_CHOICES}.")))
        }
        count => Ok(count.unwrap_or(1).max(1)),
    }
}

pub fn first_filled(object: Value<'_>, keys: &[&'static str]) -> Option<&'static str> {
    keys.iter().copied().find(|key| object.get(key).is_filled())
}

const MAX_MODEL_LENGTH: usize = 256;
const MAX_CHOICES: u64 = 128;
