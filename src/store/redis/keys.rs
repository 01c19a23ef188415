//! The name of every key. They are a stored format: a change needs a new version in [`PREFIX`].
//!
//! What a script uses together shares a hash tag, and so a slot of a cluster. For accounts that tag
//! is the tenant, whether or not it has a ceiling today. No name holds a brace, so none can change it.

use crate::budget::AccountId;
use crate::store::{Key, Namespace};

const PREFIX: &str = "fuseline:1:";

pub(super) fn account(id: &AccountId) -> String {
    [PREFIX, "{", id.tenant(), "}:account:", id.workflow()].concat()
}

pub(super) fn workflow_of(account_key: &str) -> &str {
    account_key.split_once("}:account:").map_or("", |(_, workflow)| workflow)
}

pub(super) fn decisions(id: &AccountId) -> String {
    of_tenant(id.tenant(), format_args!("decisions:{}", id.workflow()))
}

/// The keys that every script about accounts gets first: the tenant's leases by their end, and its
/// accounts by name, by expiry and by spend.
pub(super) fn indexes(tenant: &str) -> [String; 4] {
    ["leases", "names", "expiries", "spends"]
        .map(|index| [PREFIX, "{", tenant, "}:", index].concat())
}

pub(super) fn of_tenant(tenant: &str, name: impl std::fmt::Display) -> String {
    format!("{PREFIX}{{{tenant}}}:{name}")
}

/// What concerns every node. The `#` keeps the tag apart from any tenant's.
pub(super) fn common(name: impl std::fmt::Display) -> String {
    format!("{PREFIX}{{#nodes}}:{name}")
}

/// What the keys of one part of a section start with. Tickets are listed, and so are all in one.
pub(super) fn rack(namespace: Namespace, place: Option<&Key>) -> String {
    let part =
        place.filter(|_| namespace != Namespace::Tickets).map_or("", |place| &place.as_str()[..1]);
    format!("{PREFIX}{{#{}{part}}}:", namespace.name())
}

pub(super) fn parts_of(namespace: Namespace) -> usize {
    if namespace == Namespace::Tickets { 1 } else { 16 }
}
