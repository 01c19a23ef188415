//! Where tickets are announced, and when they are due.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::Problem;
use super::sources::{Lookup, Sources};
use super::spanned::Spanned;
use super::units::PositiveDuration;
use super::upstream::BaseUrl;
use super::{Address, Secret, tls};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Webhook {
    /// Its position in the file, from one. The URL is a secret, so logs name a webhook by this.
    pub number: usize,
    pub address: Address,
    /// The URL's path and query.
    pub target: Secret,
    pub format: WebhookFormat,
    pub min_priority: Priority,
    /// The key that signs a JSON body, or PagerDuty's routing key.
    pub secret: Option<Secret>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WebhookFormat {
    #[default]
    Json,
    Slack,
    PagerDuty,
}

/// A ticket's priority. Tickets are stored with these spellings.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    Low,
    Medium,
    High,
    Critical,
}

impl Priority {
    pub const ALL: [Self; 4] = [Self::Low, Self::Medium, Self::High, Self::Critical];

    pub fn as_str(self) -> &'static str {
        ["low", "medium", "high", "critical"][self as usize]
    }
}

/// How long a ticket may stay open, indexed by [`Priority`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DueTimes(pub [Duration; 4]);

impl Default for DueTimes {
    fn default() -> Self {
        Self([24 * 60, 4 * 60, 30, 5].map(Duration::from_mins))
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct EscalationTable {
    /// Where tickets and budget warnings are announced.
    webhooks: Vec<Spanned<WebhookTable>>,
    /// How long a ticket of each priority may wait before it is overdue.
    due: DueTable,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct WebhookTable {
    /// The variable that holds the webhook's URL.
    url_env: Option<Spanned<String>>,
    /// The file that holds the webhook's URL.
    url_file: Option<Spanned<PathBuf>>,
    /// What is sent. Default: `json`.
    format: WebhookFormat,
    /// The lowest priority that is sent.
    min_priority: Option<Priority>,
    /// The variable that holds the signing secret, or PagerDuty's routing key.
    secret_env: Option<Spanned<String>>,
    /// The file that holds that secret.
    secret_file: Option<Spanned<PathBuf>>,
    /// A PEM file of certificate authorities to trust beside the system's.
    ca_file: Option<Spanned<PathBuf>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct DueTable {
    low: Option<PositiveDuration>,
    medium: Option<PositiveDuration>,
    high: Option<PositiveDuration>,
    critical: Option<PositiveDuration>,
}

impl EscalationTable {
    pub fn due(&self) -> DueTimes {
        let DueTable { low, medium, high, critical } = self.due;
        let (given, defaults) = ([low, medium, high, critical], DueTimes::default());
        DueTimes(std::array::from_fn(|priority| {
            given[priority].map_or(defaults.0[priority], |it| it.0)
        }))
    }

    /// A webhook whose variables are unset is left out, with a warning.
    pub fn webhooks(
        &self,
        sources: &mut Sources,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Webhook>, Problem> {
        let mut webhooks = Vec::new();
        for (number, spanned) in (1..).zip(&self.webhooks) {
            let table = spanned.get_ref();
            let url = sources.secret("url", table.url_env.as_ref(), table.url_file.as_ref())?;
            let secret =
                sources.secret("secret", table.secret_env.as_ref(), table.secret_file.as_ref())?;
            let (url, secret) = match (url, secret) {
                (Lookup::NotConfigured, _) => {
                    return Err(Problem::at(spanned, "a webhook needs `url_env` or `url_file`"));
                }
                (Lookup::Unset(why), _) | (_, Lookup::Unset(why)) => {
                    warnings.push(format!("webhook {number} is disabled: {why}"));
                    continue;
                }
                (Lookup::Found(url), Lookup::Found(secret)) => (url, Some(secret)),
                (Lookup::Found(url), Lookup::NotConfigured) => (url, None),
            };
            if table.format == WebhookFormat::PagerDuty && secret.is_none() {
                warnings.push(format!(
                    "webhook {number} has no `secret_env`, which PagerDuty needs as its routing key"
                ));
            }
            let wrong = |_| {
                Problem::at(
                    spanned,
                    "a webhook's URL must be an http or https one, with no user name",
                )
            };
            let url = BaseUrl::parse(url.expose()).map_err(wrong)?;
            let roots =
                table.ca_file.as_ref().map(|path| tls::authorities(path, sources)).transpose()?;
            webhooks.push(Webhook {
                number,
                target: Secret::new(url.query.map_or(url.written_path.clone(), |query| {
                    format!("{}?{query}", url.written_path)
                })),
                address: Address::Network {
                    origin: url.origin,
                    extra_roots: roots.unwrap_or_default(),
                },
                format: table.format,
                min_priority: table.min_priority.unwrap_or(Priority::Medium),
                secret,
            });
        }
        Ok(webhooks)
    }
}
