//! The other proxies that `--with` adds. `loadtest/rivals` has their installer and their configs.

use std::ffi::OsString;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use http::HeaderMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Rival {
    Haproxy,
    Portkey,
    Litellm,
}

impl Rival {
    pub fn name(self) -> &'static str {
        match self {
            Self::Haproxy => "HAProxy",
            Self::Portkey => "Portkey",
            Self::Litellm => "LiteLLM",
        }
    }

    /// The slow ones take seconds to start, and are too far from nginx for noise to matter.
    pub fn most_rounds(self) -> u32 {
        match self {
            Self::Haproxy => u32::MAX,
            Self::Portkey => 3,
            Self::Litellm => 1,
        }
    }

    /// How many times fewer streams it gets, so that one core can keep up with them.
    pub fn stream_divisor(self) -> usize {
        match self {
            Self::Haproxy => 1,
            Self::Portkey => 2,
            Self::Litellm => 10,
        }
    }

    pub fn install(self, rivals: &Path) -> Result<()> {
        let mut installer = Command::new("loadtest/rivals/install");
        let status = installer.arg(rivals).arg(self.name().to_lowercase()).status()?;
        ensure!(status.success(), "cannot install {}", self.name());
        Ok(())
    }

    /// Writes its config into `folder`, and returns the command that starts it.
    pub fn configure(
        self,
        rivals: &Path,
        folder: &Path,
        listen: SocketAddr,
        target: SocketAddr,
    ) -> Result<Vec<OsString>> {
        let (file, text, words) = match self {
            Self::Haproxy => ("haproxy.cfg", include_str!("../rivals/haproxy.cfg"), HAPROXY),
            Self::Portkey => ("portkey.cjs", include_str!("../rivals/portkey.cjs"), PORTKEY),
            Self::Litellm => ("litellm.yaml", include_str!("../rivals/litellm.yaml"), LITELLM),
        };
        let fill = |text: &str| {
            text.replace("@PORT@", &listen.port().to_string())
                .replace("@TARGET@", &target.to_string())
                .replace("@KEY@", &MASTER_KEY)
                .replace("@RIVALS@", &rivals.to_string_lossy())
                .replace("@FOLDER@", &folder.to_string_lossy())
        };
        fs::write(folder.join(file), fill(text))?;
        let words = ENVIRONMENT.split_whitespace().chain(words.split_whitespace());
        Ok(words.map(|word| fill(word).into()).collect())
    }

    /// Portkey takes its target from each request, and LiteLLM wants its key and no envelope.
    pub fn headers(self, target: SocketAddr) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        if self == Self::Portkey {
            headers.insert("x-portkey-provider", "openai".try_into()?);
            headers.insert("x-portkey-custom-host", format!("http://{target}/v1").try_into()?);
        } else if self == Self::Litellm {
            headers.insert("authorization", format!("Bearer {}", *MASTER_KEY).try_into()?);
        }
        Ok(headers)
    }
}

static MASTER_KEY: LazyLock<String> =
    LazyLock::new(|| format!("sk-{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..)));

/// With the provider as the outbound proxy, a call home is refused there, and spoils its count.
const ENVIRONMENT: &str = "env --chdir=@FOLDER@ HOME=@FOLDER@ DO_NOT_TRACK=1
    HTTP_PROXY=http://@TARGET@ HTTPS_PROXY=http://@TARGET@ NO_PROXY=127.0.0.1";

const HAPROXY: &str =
    "LD_LIBRARY_PATH=@RIVALS@/haproxy/lib @RIVALS@/haproxy/usr/sbin/haproxy -db -f haproxy.cfg";

const PORTKEY: &str = "NODE_ENV=production node --require ./portkey.cjs
    @RIVALS@/portkey/node_modules/@portkey-ai/gateway/build/start-server.js
    --port=@PORT@ --headless";

/// The provider's events are all alike, which by default LiteLLM stops after a hundred.
const LITELLM: &str = "LITELLM_MODE=PRODUCTION LITELLM_LOG=ERROR HF_HUB_OFFLINE=1
    LITELLM_LOCAL_MODEL_COST_MAP=True LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS=True
    LITELLM_LOCAL_AUTOROUTER_PRESETS=True LITELLM_LOCAL_BLOG_POSTS=True
    LITELLM_LOCAL_POLICY_TEMPLATES=True REPEATED_STREAMING_CHUNK_LIMIT=1000000
    AIOHTTP_CONNECTOR_LIMIT=4096 AIOHTTP_CONNECTOR_LIMIT_PER_HOST=4096
    @RIVALS@/litellm/bin/python @RIVALS@/litellm/bin/litellm --config litellm.yaml
    --host 127.0.0.1 --port @PORT@ --num_workers 1 --telemetry False";
