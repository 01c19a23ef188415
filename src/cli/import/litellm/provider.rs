//! LiteLLM's providers, and how it finds one in a model's name. No I/O and no clock.

use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Provider {
    /// LiteLLM's name for it.
    pub name: &'static str,
    /// `None` for a server that is only known to speak Chat Completions.
    pub preset: Option<&'static str>,
    /// What LiteLLM's variables for it start with, as in `GROQ_API_KEY` and `GROQ_API_BASE`.
    pub stem: &'static str,
    /// Its address, if no preset gives that.
    pub base_url: Option<&'static str>,
    /// Whether it may be called without a key.
    pub is_self_hosted: bool,
}

impl Provider {
    pub const OPENAI: Self = Self::preset("openai", "openai", "OPENAI");

    /// The provider of `model`, and the name by which that provider knows it.
    pub fn of<'m>(model: &'m str, explicit: Option<&str>) -> Option<(Self, &'m str)> {
        let prefixed =
            model.split_once('/').and_then(|(name, rest)| Some((Self::named(name)?, rest)));
        match explicit {
            Some(name) => {
                let provider = Self::named(name)?;
                Some(prefixed.filter(|(it, _)| *it == provider).unwrap_or((provider, model)))
            }
            None => prefixed.or_else(|| Some((Self::named(maker(model)?)?, model))),
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let name = match name {
            "ollama_chat" => "ollama",
            "vertex_ai_beta" => "vertex_ai",
            "bedrock_converse" => "bedrock",
            "cohere_chat" => "cohere",
            "custom_openai" | "aiohttp_openai" => "openai",
            other => other,
        };
        PROVIDERS.iter().find(|provider| provider.name == name).copied()
    }

    /// Globs for the names of its own models. A host of other makers' models has none.
    pub fn families(self) -> &'static [&'static str] {
        match self.preset.unwrap_or(self.name) {
            "openai" => &["gpt-*", "o1*", "o3*", "o4*", "text-embedding-*"],
            "anthropic" => &["claude-*"],
            "gemini" | "vertex" => &["gemini-*"],
            "xai" => &["grok-*"],
            "deepseek" => &["deepseek-*"],
            "mistral" => &["mistral-*", "codestral-*"],
            _ => &[],
        }
    }

    const fn preset(name: &'static str, preset: &'static str, stem: &'static str) -> Self {
        Self { name, preset: Some(preset), stem, base_url: None, is_self_hosted: false }
    }

    const fn hosted(name: &'static str, stem: &'static str, url: &'static str) -> Self {
        Self { name, preset: None, stem, base_url: Some(url), is_self_hosted: false }
    }

    const fn own(name: &'static str, preset: Option<&'static str>, stem: &'static str) -> Self {
        Self { name, preset, stem, base_url: None, is_self_hosted: true }
    }
}

/// The presets that an import may use.
pub fn presets() -> BTreeSet<&'static str> {
    PROVIDERS.iter().filter_map(|provider| provider.preset).collect()
}

/// The provider that LiteLLM assumes for a name with no prefix.
fn maker(model: &str) -> Option<&'static str> {
    const OPENAI: &str = "gpt- chatgpt- o1 o3 o4 ft: text-embedding- dall-e whisper- tts- omni-";
    const BEDROCK: &str = "anthropic. amazon. meta. mistral. cohere. us. eu. apac. global.";
    let makers = [
        ("openai", OPENAI),
        ("anthropic", "claude-"),
        ("vertex_ai", "gemini-"),
        ("bedrock", BEDROCK),
        ("cohere", "command"),
    ];
    let is_match = |starts: &str| starts.split(' ').any(|start| model.starts_with(start));
    makers.into_iter().find(|(_, starts)| is_match(starts)).map(|(name, _)| name)
}

const PROVIDERS: &[Provider] = &[
    Provider::OPENAI,
    Provider::preset("anthropic", "anthropic", "ANTHROPIC"),
    Provider::preset("gemini", "gemini", "GEMINI"),
    Provider::preset("azure", "azure", "AZURE"),
    Provider::preset("azure_ai", "azure", "AZURE_AI"),
    Provider::preset("bedrock", "bedrock", "AWS_BEDROCK"),
    Provider::preset("vertex_ai", "vertex", "VERTEXAI"),
    Provider::preset("openrouter", "openrouter", "OPENROUTER"),
    Provider::preset("groq", "groq", "GROQ"),
    Provider::preset("deepseek", "deepseek", "DEEPSEEK"),
    Provider::preset("mistral", "mistral", "MISTRAL"),
    Provider::preset("xai", "xai", "XAI"),
    Provider::preset("perplexity", "perplexity", "PERPLEXITYAI"),
    Provider::preset("dashscope", "qwen", "DASHSCOPE"),
    Provider::preset("zai", "glm", "ZAI"),
    Provider::preset("moonshot", "kimi", "MOONSHOT"),
    Provider::preset("minimax", "minimax", "MINIMAX"),
    Provider::preset("cerebras", "cerebras", "CEREBRAS"),
    Provider::preset("together_ai", "together", "TOGETHERAI"),
    Provider::preset("fireworks_ai", "fireworks", "FIREWORKS_AI"),
    Provider::hosted("cohere", "COHERE", "https://api.cohere.ai/compatibility/v1"),
    Provider::hosted("codestral", "CODESTRAL", "https://codestral.mistral.ai/v1"),
    Provider::hosted("deepinfra", "DEEPINFRA", "https://api.deepinfra.com/v1/openai"),
    Provider::hosted("nebius", "NEBIUS", "https://api.studio.nebius.ai/v1"),
    Provider::hosted("novita", "NOVITA", "https://api.novita.ai/v3/openai"),
    Provider::hosted("nvidia_nim", "NVIDIA_NIM", "https://integrate.api.nvidia.com/v1"),
    Provider::hosted("sambanova", "SAMBANOVA", "https://api.sambanova.ai/v1"),
    Provider::hosted("vercel_ai_gateway", "VERCEL_AI_GATEWAY", "https://ai-gateway.vercel.sh/v1"),
    Provider::hosted("volcengine", "VOLCENGINE", "https://ark.cn-beijing.volces.com/api/v3"),
    Provider::own("ollama", Some("ollama"), "OLLAMA"),
    Provider::own("hosted_vllm", Some("vllm"), "HOSTED_VLLM"),
    Provider::own("llamafile", Some("llamacpp"), "LLAMAFILE"),
    Provider::own("lm_studio", None, "LM_STUDIO"),
    Provider::own("litellm_proxy", None, "LITELLM_PROXY"),
    Provider::own("openai_like", None, "OPENAI_LIKE"),
    Provider::own("xinference", None, "XINFERENCE"),
];
