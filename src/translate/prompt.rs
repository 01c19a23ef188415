//! A request, in no API's terms.

use std::collections::{HashMap, HashSet};

use super::schema::fits_strict_mode;
use super::text::{self, Text};
use super::{Inexpressible, Target};
use crate::api::quirks::{IdRule, is_plain, letters};
use crate::api::{Api, Dropped};
use crate::wire::json::Value;

#[derive(Debug, Default)]
pub(super) struct Prompt<'a> {
    pub items: Vec<Item<'a>>,
    pub tools: Vec<Tool<'a>>,
    /// The tools that a target knows by another name, or in another form, than the client does.
    pub aliases: Vec<Alias>,
    pub choice: Option<Choice<'a>>,
    pub is_serial: bool,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub stop: StopStrings<'a>,
    pub effort: Option<Effort>,
    /// Whether the client asked to see the model's reasoning.
    pub shows_reasoning: bool,
    pub format: Option<Format<'a>>,
    pub dropped: Dropped,
    /// The names of `tools`, and how many declarations they came from.
    names: HashSet<Text<'a>>,
    declarations: usize,
}

/// One thing that was said. APIs disagree on how these are grouped into messages.
#[derive(Debug)]
pub(super) enum Item<'a> {
    System(Text<'a>),
    User(Part<'a>),
    Assistant(Text<'a>),
    /// Plain and unsigned. What a provider has signed is never read.
    Reasoning(&'a str),
    Call {
        id: Text<'a>,
        name: Text<'a>,
        arguments: Arguments<'a>,
    },
    Result {
        id: Text<'a>,
        parts: Parts<'a>,
        is_error: bool,
    },
}

pub(super) type Parts<'a> = smallvec::SmallVec<[Part<'a>; 1]>;

#[derive(Debug)]
pub(super) enum Part<'a> {
    Text(Text<'a>),
    Image { source: Source<'a>, detail: &'a str },
    File { source: Source<'a>, name: &'a str },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Source<'a> {
    Url(&'a str),
    Base64 { media_type: &'a str, data: &'a str },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Arguments<'a> {
    /// The contents of a string that should hold JSON.
    Text(&'a str),
    Object(&'a str),
    /// The free text of a custom tool.
    Custom(&'a str),
}

#[derive(Debug)]
pub(super) struct Tool<'a> {
    pub name: Text<'a>,
    pub description: Text<'a>,
    /// JSON with `"type":"object"`.
    pub schema: Text<'a>,
    /// The schema as the client wrote it.
    pub parameters: Value<'a>,
    pub is_strict: bool,
}

#[derive(Debug)]
pub(super) struct Alias {
    pub flat: String,
    pub name: String,
    pub namespace: String,
    pub is_custom: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Choice<'a> {
    Auto,
    None,
    Any,
    Tool(Text<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effort {
    Low,
    Medium,
    High,
}

#[derive(Debug, Default)]
pub(super) struct StopStrings<'a> {
    /// The client's name for it.
    pub field: &'static str,
    pub strings: Vec<&'a str>,
}

/// A request for JSON.
#[derive(Clone, Copy, Debug)]
pub(super) struct Format<'a> {
    /// The client's name for it.
    pub field: &'static str,
    /// Without one, any object will do.
    pub schema: Option<Schema<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Schema<'a> {
    pub name: &'a str,
    pub value: Value<'a>,
    pub strictness: Strictness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strictness {
    Loose,
    /// The client's API has no other mode.
    Implied,
    Demanded,
}

impl<'a> Prompt<'a> {
    /// `definition` has a `name`, and may have a `description` and `strict`.
    pub fn declare_function(&mut self, namespace: &str, definition: Value<'a>, schema: Value<'a>) {
        let schema = object_schema(schema);
        let description = definition.get("description").escaped().into();
        self.declare(namespace, definition, description, schema, false);
    }

    /// A tool that takes free text becomes a function of one string. Its grammar is then only advice.
    pub fn declare_custom(&mut self, namespace: &str, definition: Value<'a>) {
        const SCHEMA: &str = r#"{"type":"object","properties":{"input":{"type":"string","description":"The tool's whole input, as raw text."}},"required":["input"]}"#;
        let mut description = definition.get("description").escaped().to_owned();
        let grammar = definition.get("format").get("grammar").or(definition.get("format"));
        if grammar.get("definition").is_filled() {
            let (syntax, rules) =
                (grammar.get("syntax").escaped(), grammar.get("definition").escaped());
            put!(&mut description, r"\n\n`input` must match this {syntax} grammar:\n{rules}");
            self.dropped.add("tools.format");
        }
        self.declare(namespace, definition, description.into(), SCHEMA.into(), true);
    }

    fn declare(
        &mut self,
        namespace: &str,
        definition: Value<'a>,
        description: Text<'a>,
        schema: Text<'a>,
        is_custom: bool,
    ) {
        let name = definition.get("name").escaped();
        let flat = flat_name(namespace, name);
        self.declarations += 1;
        // A tool that was loaded twice is declared twice.
        if !self.names.insert(flat.clone()) {
            return self.dropped.add("tools.duplicate");
        }
        if is_custom || flat != name || !namespace.is_empty() {
            let [flat, name, namespace] = [&flat, name, namespace].map(str::to_owned);
            self.aliases.push(Alias { flat, name, namespace, is_custom });
        }
        let is_strict = definition.get("strict").as_bool() == Some(true);
        let parameters = definition.get("parameters").or(definition.get("input_schema"));
        self.tools.push(Tool { name: flat, description, schema, parameters, is_strict });
    }

    /// Adds what a role that can only write text has said.
    pub fn extend_with_text(
        &mut self,
        parts: Parts<'a>,
        role: fn(Text<'a>) -> Item<'a>,
    ) -> Result<(), Inexpressible> {
        for part in parts {
            match part {
                Part::Text(text) if text.is_empty() => {}
                Part::Text(text) => self.items.push(role(text)),
                _ => {
                    return Err(Inexpressible::new(
                        "content",
                        "has an attachment that is not a user's or a tool's",
                    ));
                }
            }
        }
        Ok(())
    }

    /// Leaves only the tools that an `allowed_tools` choice names.
    pub fn allow_only(&mut self, names: &HashSet<Text<'_>>, mode: Value<'_>) {
        self.tools.retain(|tool| names.contains(&*tool.name));
        self.choice = Choice::named(mode);
    }

    pub fn check_size(&self) -> Result<(), Inexpressible> {
        (self.declarations < MAX_TOOLS)
            .then_some(())
            .ok_or(Inexpressible::new("tools", "is too long a list"))
    }

    /// Drops or refuses what this target does not take, whichever API it speaks.
    pub fn adapt(&mut self, target: &Target<'_>) -> Result<(), Inexpressible> {
        let Target { model, quirks, .. } = target;
        if quirks.fixed_sampling.contains(model) {
            self.drop_sampling();
        }
        if !quirks.reasoning_models.contains(model) && self.effort.take().is_some() {
            self.dropped.add("effort");
        }
        if let Some(Format { field, schema: Some(_) }) = self.format.filter(|_| !quirks.json_schema)
        {
            return Err(Inexpressible::new(field, "needs structured output, which it lacks"));
        }
        self.relax_unfit_schemas(target.api);
        let mut attachments =
            self.items.iter().flat_map(Item::parts).filter(|part| part.text().is_none());
        if let Some(part) = attachments.next().filter(|_| !quirks.attachments) {
            let field = if matches!(part, Part::Image { .. }) { "image" } else { "file" };
            return Err(Inexpressible::new(field, "is an attachment, and it takes only text"));
        }
        if self.tools.is_empty() {
            if matches!(self.choice, Some(Choice::Any | Choice::Tool(_))) {
                return Err(Inexpressible::new(
                    "tool_choice",
                    "forces a tool that it cannot be given",
                ));
            }
            (self.choice, self.is_serial) = (None, false);
        }
        // A result must follow its call at once.
        for run in self.items.chunk_by_mut(|a, b| a.is_assistants() == b.is_assistants()) {
            run.sort_by_key(|item| !matches!(item, Item::Result { .. }));
        }
        Ok(())
    }

    /// Strict mode is asked for only where the target would take the schema in it.
    fn relax_unfit_schemas(&mut self, api: Api) {
        for tool in self.tools.iter_mut().filter(|tool| tool.is_strict) {
            if !fits_strict_mode(api, tool.parameters) {
                tool.is_strict = false;
                self.dropped.add("tools.strict");
            }
        }
        if let Some(Format { field, schema: Some(schema) }) = &mut self.format
            && schema.strictness == Strictness::Implied
            && !fits_strict_mode(api, schema.value)
        {
            schema.strictness = Strictness::Loose;
            self.dropped.add(&format!("{field}.strict"));
        }
    }

    pub fn drop_sampling(&mut self) {
        for (key, value) in [("temperature", &mut self.temperature), ("top_p", &mut self.top_p)] {
            if value.take().is_some() {
                self.dropped.add(key);
            }
        }
    }

    /// Makes every id legal and unique. The nth result with an id answers the nth call with it, so
    /// an id depends only on what comes before it.
    pub fn fit_ids(&mut self, rule: IdRule) {
        let mut seen: HashMap<Text<'a>, [u32; 2]> = HashMap::with_capacity(self.items.len() / 2);
        for item in &mut self.items {
            let (id, side) = match item {
                Item::Call { id, .. } => (id, 0),
                Item::Result { id, .. } => (id, 1),
                _ => continue,
            };
            let count = &mut seen.entry(id.clone()).or_default()[side];
            if *count > 0 {
                *id = rule.derive(&format!("{id}#{count}")).into();
            } else if !rule.allows(id) {
                *id = rule.derive(id).into();
            }
            *count += 1;
        }
    }

    /// Turns system text past the opening into a marked aside of the user's. Moving it to the top
    /// would change the start of the prompt, and so cost the whole of a provider's cache.
    pub fn demote_late_system(&mut self) {
        for item in self.items.iter_mut().skip_while(|item| matches!(item, Item::System(_))) {
            if let Item::System(text) = item {
                *item = Item::User(Part::Text(format!(r"<system>\n{text}\n</system>").into()));
            }
        }
    }

    /// The system text that the prompt opens with, and the rest of it.
    pub fn split(&self) -> (impl Iterator<Item = &str> + Clone, &[Item<'a>]) {
        let opening = self.items.iter().take_while(|item| matches!(item, Item::System(_))).count();
        (self.items[..opening].iter().filter_map(Item::text), &self.items[opening..])
    }
}

impl<'a> Item<'a> {
    pub fn is_assistants(&self) -> bool {
        matches!(self, Self::Assistant(_) | Self::Reasoning(_) | Self::Call { .. })
    }

    pub fn parts(&self) -> &[Part<'a>] {
        match self {
            Self::User(part) => std::slice::from_ref(part),
            Self::Result { parts, .. } => parts,
            _ => &[],
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::System(text) | Self::Assistant(text) | Self::User(Part::Text(text)) => Some(text),
            _ => None,
        }
    }
}

impl Part<'_> {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

/// Writes a result's text as one string, for an API that has no flag for a failure.
pub(super) fn write_result_text(out: &mut String, parts: &[Part<'_>], is_error: bool) {
    let texts = parts.iter().filter_map(Part::text);
    text::join(out, failure_label(parts, is_error).into_iter().chain(texts), r"\n");
}

/// What goes before a failed result that does not itself say that it failed.
pub(super) fn failure_label(parts: &[Part<'_>], is_error: bool) -> Option<&'static str> {
    let says_so =
        |text: &str| text.chars().take(40).collect::<String>().to_lowercase().contains("error");
    (is_error && !parts.iter().find_map(Part::text).is_some_and(says_so)).then_some("Error:")
}

impl<'a> Source<'a> {
    pub fn of_url(url: &'a str) -> Self {
        let inline = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
        inline.map_or(Self::Url(url), |(media_type, data)| Self::Base64 { media_type, data })
    }

    /// A file's data comes with or without the form of a URL.
    pub fn of_file_data(data: &'a str) -> Self {
        match Self::of_url(data) {
            Self::Url(data) => Self::Base64 { media_type: "application/pdf", data },
            inline => inline,
        }
    }
}

impl std::fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Url(url) => f.write_str(url),
            Self::Base64 { media_type, data } => write!(f, "data:{media_type};base64,{data}"),
        }
    }
}

impl<'a> Arguments<'a> {
    /// Some clients send as an object what their API has as a string.
    pub fn of(value: Value<'a>) -> Self {
        if value.is_object() { Self::Object(value.json()) } else { Self::Text(value.escaped()) }
    }

    pub fn as_text(self) -> Text<'a> {
        match self {
            Self::Text("") => "{}".into(),
            Self::Text(text) => text.into(),
            _ => text::escape(&self.as_object()).into(),
        }
    }

    pub fn as_object(self) -> Text<'a> {
        match self {
            Self::Object(json) => json.into(),
            Self::Custom(input) => format!(r#"{{"input":"{input}"}}"#).into(),
            Self::Text(text) if text::is_blank(text) => "{}".into(),
            // A call that was cut off is in the history for good, and its result says what went wrong.
            Self::Text(text) => text::object_in(text)
                .unwrap_or_else(|| format!(r#"{{"invalid_json":"{text}"}}"#))
                .into(),
        }
    }
}

impl Choice<'_> {
    pub fn named(mode: Value<'_>) -> Option<Self> {
        match mode.contents() {
            b"auto" => Some(Self::Auto),
            b"none" => Some(Self::None),
            b"required" | b"any" => Some(Self::Any),
            _ => None,
        }
    }

    /// For a `tool_choice` that is absent or must be a mode.
    pub fn read_mode(choice: Value<'_>) -> Result<Option<Self>, Inexpressible> {
        match Self::named(choice) {
            None if choice.is_filled() => Err(Inexpressible::unmatched("tool_choice")),
            mode => Ok(mode),
        }
    }
}

impl Effort {
    /// Every model that takes an effort takes these three, and few agree on the others.
    pub fn nearest(name: Value<'_>, dropped: &mut Dropped) -> Option<Self> {
        let effort = match name.contents() {
            b"" => return None,
            b"none" | b"minimal" | b"low" => Self::Low,
            b"medium" => Self::Medium,
            _ => Self::High,
        };
        if !name.is(effort.as_str()) {
            dropped.add("effort");
        }
        Some(effort)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

impl<'a> Format<'a> {
    /// `details` holds the `schema`, and may hold a `name` and `strict`.
    pub fn read(
        field: &'static str,
        kind: Value<'_>,
        details: Value<'a>,
        usual: Strictness,
    ) -> Result<Option<Self>, Inexpressible> {
        let value = details.get("schema");
        let schema = match kind.contents() {
            b"" | b"text" => return Ok(None),
            b"json_object" => None,
            b"json_schema" if value.is_object() => Some(Schema {
                name: Some(details.get("name").escaped())
                    .filter(|name| is_plain(name))
                    .unwrap_or("response"),
                value,
                strictness: match details.get("strict").as_bool() {
                    Some(true) => Strictness::Demanded,
                    _ => usual,
                },
            }),
            _ => return Err(Inexpressible::unmatched(field)),
        };
        Ok(Some(Self { field, schema }))
    }
}

/// The members that both of OpenAI's APIs describe it by.
impl std::fmt::Display for Schema<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (name, schema, is_strict) =
            (self.name, self.value.json(), self.strictness != Strictness::Loose);
        write!(f, r#""name":"{name}","schema":{schema},"strict":{is_strict}"#)
    }
}

/// A tool's schema, with the `type` that Anthropic requires and the `properties` that OpenAI does.
fn object_schema(schema: Value<'_>) -> Text<'_> {
    if !schema.is_filled() {
        return r#"{"type":"object","properties":{}}"#.into();
    }
    let unless_present = |key, member| if schema.get(key).exists() { "" } else { member };
    let kind = unless_present("type", r#""type":"object","#);
    let properties = unless_present("properties", r#","properties":{}"#);
    let json = schema.json();
    match json.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Some(members) if !kind.is_empty() || !properties.is_empty() => {
            format!("{{{kind}{members}{properties}}}").into()
        }
        _ => json.into(),
    }
}

/// A name that every API takes. It follows from its parts alone, so a call in the history has the
/// same one whether or not its tool is still declared.
pub(super) fn flat_name<'a>(namespace: &str, name: &'a str) -> Text<'a> {
    let joined: Text<'a> = match namespace {
        "" | "functions" => name.into(),
        _ => format!("{}__{name}", namespace.trim_end_matches('_')).into(),
    };
    if is_plain(&joined) {
        return joined;
    }
    let plain =
        joined.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' });
    format!("{}_{}", plain.take(55).collect::<String>(), letters(&joined, 8)).into()
}

const MAX_TOOLS: usize = 2048;
