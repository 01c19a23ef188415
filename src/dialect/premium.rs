//! Options with which a request asks to be billed above its model's list price.

use super::Api;
use super::extras::shortened;
use crate::wire::json::Value;

/// The values that are not known to cost the list price or less, in lower case. Any other value
/// counts, since providers keep adding more expensive ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Premium {
    pub service_tier: Option<String>,
    /// How the request spells the option that asks for that tier.
    pub service_tier_key: &'static str,
    pub speed: Option<String>,
    pub region: Option<String>,
}

/// An option's name, its values that cost the list price or less, and what it chooses.
pub type PaidOption = (&'static str, &'static [&'static str], Choice);

pub enum Choice {
    ServiceTier,
    Speed,
    Region,
}

impl Premium {
    pub(super) fn of(root: Value<'_>) -> Self {
        let mut premium = Self::default();
        premium.read(root);
        premium
    }

    /// Every API's options are read, because a compatible server may honour another's.
    pub(super) fn read(&mut self, object: Value<'_>) {
        for (key, value) in object.members().filter(|(_, value)| value.is_set()) {
            // Some servers ignore case, in keys or in values.
            let key = key.decoded();
            let mut options = Api::ALL.iter().flat_map(|api| api.profile().paid_options);
            if let Some((key, ordinary, choice)) =
                options.find(|it| it.0.as_bytes().eq_ignore_ascii_case(&key))
            {
                let text = value.as_str().unwrap_or(value.json().into());
                let text = shortened(&text).to_ascii_lowercase();
                match choice {
                    _ if ordinary.contains(&&*text) => {}
                    Choice::ServiceTier => {
                        (self.service_tier, self.service_tier_key) = (Some(text), key)
                    }
                    Choice::Speed => self.speed = Some(text),
                    Choice::Region => self.region = Some(text),
                }
            }
        }
    }
}

pub const SERVICE_TIER: PaidOption = ("service_tier", ORDINARY_TIERS, Choice::ServiceTier);
pub const ORDINARY_TIERS: &[&str] =
    &["auto", "default", "flex", "on_demand", "standard", "standard_only", "unspecified"];
