//! Gives a request in an API's plain form the form in which its upstream takes it.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use serde_json::json;

use super::betas::{self, BEDROCK_VERSION, BETA, Betas, Field, VERSION, VERTEX_VERSION};
use super::{Cloud, CloudName, CloudPath, paths};
use crate::dialect::messages::is_thinking;
use crate::dialect::model_id::{GOOGLE, is_claude};
use crate::dialect::quirks::Quirks;
use crate::dialect::{Api, Dropped, Endpoint, Operation};
use crate::wire::json::{Document, Splice, Value, quote};

/// One attempt, and the two places that it is between.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The client's path, if that is a cloud's and the request is not translated.
    pub client: Option<&'a CloudPath>,
    pub cloud: Option<&'a Cloud>,
    pub base_path: &'a str,
    pub quirks: &'a Quirks,
    pub endpoint: &'a Endpoint,
    pub model: &'a str,
    pub streams: bool,
}

impl Call<'_> {
    /// The upstream's cloud, if it takes this request in a form of its own.
    pub fn wrapping(&self) -> Option<CloudName> {
        let is_wrapped =
            self.endpoint.api == Api::Messages && !self.base_path.ends_with(paths::ANTHROPIC);
        self.cloud.map(Cloud::name).filter(|cloud| is_wrapped && cloud.wraps_messages())
    }

    /// Whether a request for Claude goes to a host that takes other fields than the one that it was
    /// written for.
    pub fn changes_host(&self) -> bool {
        let written_for = self.client.map(|it| it.cloud).filter(|it| it.wraps_messages());
        self.endpoint.api == Api::Messages && written_for != self.wrapping()
    }

    /// Whether [`Self::adapt`] takes `model` out of the body.
    pub fn has_model_only_in_path(&self) -> bool {
        let counts = self.endpoint.operation == Operation::CountTokens;
        self.wrapping().is_some_and(|cloud| cloud == CloudName::Bedrock || !counts)
    }

    /// Whether [`Self::adapt`] may have anything to do.
    pub fn needs_adapting(&self) -> bool {
        let Quirks { betas, refused_betas, .. } = self.quirks;
        match self.endpoint.api {
            Api::Messages => {
                self.changes_host()
                    || self.wrapping().is_some()
                    || betas.is_some()
                    || !refused_betas.is_empty()
            }
            Api::Gemini => self.is_to_vertex() != self.is_from_vertex(),
            _ => self.lacks_publisher(),
        }
    }

    /// Vertex's Chat endpoint takes a model only as `PUBLISHER/MODEL`.
    fn lacks_publisher(&self) -> bool {
        self.is_to_vertex()
            && matches!(self.endpoint.api, Api::Chat | Api::Responses)
            && !self.model.contains('/')
            && !is_claude(self.model)
    }

    /// What the request needs that the upstream's cloud does not have.
    pub fn lacking(&self, root: Value<'_>) -> Option<&'static str> {
        let cloud = self.wrapping().filter(|_| self.changes_host())?;
        let has_tool = |name: &&str| {
            root.get("tools")
                .items()
                .any(|it| it.get("type").contents().starts_with(name.as_bytes()))
        };
        let search = (cloud == CloudName::Bedrock).then_some("web_search");
        let has_link = || betas::blocks(root).any(|it| it.get("source").get("type").is("url"));
        (["web_fetch", "code_execution"].into_iter().chain(search).find(has_tool))
            .or_else(|| root.get("mcp_servers").is_filled().then_some("mcp_servers"))
            .or_else(|| has_link().then_some("source.url"))
    }

    /// The body for the upstream. Its `headers` lose what that takes in the body.
    /// `has_own_betas` says that the config chose the betas, for this very upstream.
    pub fn adapt(
        &self,
        document: &Document,
        headers: &mut HeaderMap,
        has_own_betas: bool,
        dropped: &mut Dropped,
    ) -> Vec<Bytes> {
        let (body, root, mut splice) = (document.text(), document.root(), Splice::default());
        if self.endpoint.api == Api::Gemini {
            self.adapt_gemini(&mut splice, root, dropped);
            return splice.apply(body);
        }
        if self.lacks_publisher() {
            splice.set(root, "model", quote(&[GOOGLE, self.model].concat()));
            return splice.apply(body);
        }

        let (wrapping, mut betas) = (self.wrapping(), Betas::all(headers));
        // A client of this very cloud knows best what it takes.
        let is_native = wrapping.is_some() && !self.changes_host();
        if !is_native && !has_own_betas {
            betas = betas.at(wrapping, self.quirks, root);
            betas.drop_fields(&mut splice, root, dropped);
        }
        headers.remove(BETA);
        if wrapping != Some(CloudName::Bedrock) && !betas.kept.is_empty() {
            headers.extend(HeaderValue::try_from(betas.kept.join(",")).ok().map(|it| (BETA, it)));
        }

        let Some(cloud) = wrapping else { return splice.apply(body) };
        if !is_native {
            ONLY_AT_ANTHROPIC
                .iter()
                .for_each(|it| Field::Top(it).remove(&mut splice, root, dropped));
        }
        splice.set(root, "anthropic_version", quote(&self.version(cloud, headers)));
        headers.remove(VERSION);
        if self.has_model_only_in_path() {
            splice.remove(root, "model");
        }
        if cloud == CloudName::Vertex {
            return splice.apply(body);
        }

        splice.remove(root, "stream");
        if !betas.kept.is_empty() {
            splice.set(root, "anthropic_beta", json!(betas.kept).to_string());
        }
        if !is_native {
            Field::ContextEdits("clear_thinking").remove(&mut splice, root, dropped);
            Field::InCacheMarks("scope").remove(&mut splice, root, dropped);
            move_cache_mark(&mut splice, root, dropped);
        }
        let counts = self.endpoint.operation == Operation::CountTokens;
        if counts { bedrock_count(splice, document) } else { splice.apply(body) }
    }

    fn version(&self, cloud: CloudName, headers: &HeaderMap) -> String {
        let asked = headers.get(VERSION).and_then(|it| it.to_str().ok());
        let later = asked.filter(|it| !betas::is_first_version(it));
        let version = match cloud {
            CloudName::Bedrock => {
                later.filter(|_| generation(self.model) >= Some((4, 7))).unwrap_or(BEDROCK_VERSION)
            }
            _ => later.unwrap_or(VERTEX_VERSION),
        };
        version.to_owned()
    }

    fn adapt_gemini<'a>(&self, splice: &mut Splice<'a>, root: Value<'a>, dropped: &mut Dropped) {
        if self.endpoint.operation == Operation::Embed {
            return self.adapt_embedding(splice, root, dropped);
        }
        if self.is_from_vertex() {
            ONLY_AT_VERTEX.iter().for_each(|field| field.remove(splice, root, dropped));
            return;
        }
        // Gemini's own API takes a turn without a role for the user's, and Vertex refuses it.
        for turn in root.get("contents").items().filter(|it| !it.get("role").is_filled()) {
            splice.set(turn, "role", r#""user""#);
        }
    }

    /// Gives each request the form that Google's SDK writes for the upstream.
    fn adapt_embedding<'a>(&self, splice: &mut Splice<'a>, root: Value<'a>, dropped: &mut Dropped) {
        let batch = || root.get("requests").items();
        if self.is_from_vertex() {
            let model = quote(&["models/", self.model].concat());
            batch().for_each(|request| splice.set(request, "model", model.clone()));
            let truncation = Field::Within(EMBEDDING_CONFIG, "autoTruncate");
            return batch().chain([root]).for_each(|it| truncation.remove(splice, it, dropped));
        }
        for request in batch().chain([root]) {
            splice.remove(request, "model");
            let keys = EMBEDDING_OPTIONS.iter().filter(|key| request.get(key).is_set());
            let options: Vec<_> =
                keys.map(|key| format!(r#""{key}":{}"#, request.get(key).json())).collect();
            if !options.is_empty() && !request.get(EMBEDDING_CONFIG).exists() {
                EMBEDDING_OPTIONS.iter().for_each(|key| splice.remove(request, key));
                splice.set(request, EMBEDDING_CONFIG, format!("{{{}}}", options.join(",")));
            }
        }
    }

    fn is_to_vertex(&self) -> bool {
        matches!(self.cloud, Some(Cloud::Vertex { .. }))
    }

    fn is_from_vertex(&self) -> bool {
        self.client.is_some_and(|it| it.cloud == CloudName::Vertex)
    }
}

/// The two numbers in the name of a Claude model, such as 4 and 5 in `claude-haiku-4-5-20251001`.
fn generation(model: &str) -> Option<(u8, u8)> {
    let mut numbers = model.rsplit_once("claude-")?.1.split('-').filter_map(|it| it.parse().ok());
    Some((numbers.next()?, numbers.next().unwrap_or(0)))
}

/// A top-level `cache_control` stands for a mark on the last block. Bedrock takes only the mark, and
/// without it every turn would be billed in full.
fn move_cache_mark<'a>(splice: &mut Splice<'a>, root: Value<'a>, dropped: &mut Dropped) {
    let mark = root.get("cache_control");
    splice.remove(root, "cache_control");
    if !mark.is_object() {
        return;
    }
    let mark = match mark.get("ttl").as_str() {
        Some(ttl) => json!({ "type": "ephemeral", "ttl": ttl }),
        None => json!({ "type": "ephemeral" }),
    };
    let content = root.get("messages").items_backwards().next().unwrap_or(root).get("content");
    let last = content.items_backwards().find(|block| !is_thinking(*block));
    if last.is_some_and(|block| block.get("cache_control").is_set()) {
        return;
    }
    let marks = betas::blocks(root).filter(|it| it.get("cache_control").is_set()).count();
    match last {
        _ if marks >= MAX_CACHE_MARKS => dropped.add("cache_control"),
        Some(block) => splice.set(block, "cache_control", mark.to_string()),
        None if content.is_string() && content.is_filled() => {
            let text = content.json();
            splice.replace(
                content,
                format!(r#"[{{"type":"text","text":{text},"cache_control":{mark}}}]"#),
            );
        }
        None => dropped.add("cache_control"),
    }
}

/// Bedrock counts the tokens of a whole request, whose cap must be above any budget for thinking.
fn bedrock_count<'a>(mut splice: Splice<'a>, document: &'a Document) -> Vec<Bytes> {
    let root = document.root();
    let budget = root.get("thinking").get("budget_tokens").as_u64().unwrap_or(0);
    splice.set(root, "max_tokens", budget.saturating_add(1).to_string());
    let inner = STANDARD.encode(splice.apply(document.text()).concat());
    vec![r#"{"input":{"invokeModel":{"body":""#.into(), inner.into(), r#""}}}"#.into()]
}

const MAX_CACHE_MARKS: usize = 4;

/// Where Vertex has these options, which Gemini's own API has beside the content.
const EMBEDDING_CONFIG: &str = "embedContentConfig";
const EMBEDDING_OPTIONS: [&str; 3] = ["taskType", "title", "outputDimensionality"];

/// Options that Gemini's own API refuses, and that an answer can do without.
const ONLY_AT_VERTEX: [Field; 2] =
    [Field::Top("labels"), Field::InEach("safetySettings", "method")];

/// Options of Anthropic's own service, which an answer can do without.
#[rustfmt::skip]
const ONLY_AT_ANTHROPIC: &[&str] = &[
    "billing_policy", "diagnostics", "fallbacks", "inference_geo", "server_timeout_minutes",
    "service_tier", "speed", "workspace_id",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_models_generation_is_read_from_any_of_its_names() {
        for (model, expected) in [
            ("us.anthropic.claude-haiku-4-5-20251001-v1:0", Some((4, 5))),
            ("anthropic.claude-sonnet-4-20250514-v1:0", Some((4, 0))),
            ("anthropic.claude-3-7-sonnet-20250219-v1:0", Some((3, 7))),
            ("global.anthropic.claude-opus-4-6-v1", Some((4, 6))),
            ("anthropic.claude-sonnet-5", Some((5, 0))),
            ("arn:aws:bedrock:us-east-1:1:application-inference-profile/a1", None),
        ] {
            assert_eq!(generation(model), expected, "{model}");
        }
    }
}
