//! The names of accounts.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Limits;
use crate::share::Owner;
use crate::time::Timestamp;

/// `tenant/workflow`. Neither part can hold a slash. A child's workflow is `parent~child`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AccountId(Arc<str>);

/// The public name of an API key: 48 bits, which Redis's scripts can hold in a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyId(u64);

/// One account of a chain, with the terms that a call's envelope sets for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub id: AccountId,
    pub limits: Limits,
    pub expires: Timestamp,
    /// Whether its calls lose their tools as its tokens or dollars run out.
    pub winds_down: bool,
}

/// The accounts that one call is charged to, from the outermost in: its tenant's, its key's, its
/// ancestors' and its workflow's own, as far as it has them.
pub type Chain = smallvec::SmallVec<[Link; 1]>;

impl AccountId {
    pub fn new(tenant: &str, workflow: &str) -> Self {
        Self([tenant, "/", workflow].concat().into())
    }

    /// The account of a whole tenant for one period. No workflow's id can hold its `#`.
    pub fn of_tenant(tenant: &str, period: impl fmt::Display) -> Self {
        Self(format!("{tenant}/#{period}").into())
    }

    /// An API key itself. This is also the account of a key that has no period.
    pub fn of_key(tenant: &str, key: KeyId) -> Self {
        Self(format!("{tenant}/{KEY_PREFIX}{key}").into())
    }

    /// The account of this key for one period.
    pub fn in_period(&self, period: impl fmt::Display) -> Self {
        Self(format!("{self}:{period}").into())
    }

    /// Whether it is a tenant's or a key's, which many workflows are charged to.
    pub fn is_shared(&self) -> bool {
        self.workflow().starts_with('#')
    }

    /// The key whose account it is, if it is a key's.
    pub fn key(&self) -> Option<KeyId> {
        KeyId::parse(self.workflow().strip_prefix(KEY_PREFIX)?.get(..KeyId::DIGITS)?)
    }

    pub fn tenant(&self) -> &str {
        self.find(b'/').map_or("", |at| &self.0[..at])
    }

    pub fn workflow(&self) -> &str {
        self.find(b'/').map_or("", |at| &self.0[at + 1..])
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is `other`, or one of its descendants.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.strip_prefix(&*other.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('~'))
    }

    /// The id of the root of its tree, with the tenant.
    pub fn root(&self) -> &str {
        &self.0[..self.find(b'~').unwrap_or(self.0.len())]
    }

    pub fn owner(&self) -> Owner<'_> {
        Owner { tenant: self.tenant(), workflow: self.root() }
    }

    /// From the root of its tree down to this account.
    pub fn lineage(&self) -> impl Iterator<Item = Self> {
        let ancestors = self.0.match_indices('~').map(|(end, _)| Self(self.0[..end].into()));
        ancestors.chain([self.clone()])
    }

    fn find(&self, separator: u8) -> Option<usize> {
        self.0.bytes().position(|byte| byte == separator)
    }
}

impl KeyId {
    pub const DIGITS: usize = 12;

    /// Its first digit is a letter, so that no spreadsheet takes it for a number.
    pub fn from_random(bits: u64) -> Self {
        Self((0xa + (bits >> 44) % 6) << 44 | bits & ((1 << 44) - 1))
    }

    pub fn from_number(number: u64) -> Self {
        Self(number)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let add =
            |number: u64, digit| Some(number << 4 | u64::from(char::from(digit).to_digit(16)?));
        (text.len() == Self::DIGITS).then(|| text.bytes().try_fold(0, add))?.map(Self)
    }

    /// The key that the calls of a chain are made with.
    pub fn of(chain: &[Link]) -> Option<Self> {
        chain.iter().take(2).find_map(|link| link.id.key())
    }

    /// As it is displayed.
    pub(super) fn digits(self) -> [u8; Self::DIGITS] {
        std::array::from_fn(|at| b"0123456789abcdef"[(self.0 >> (44 - 4 * at)) as usize & 15])
    }

    pub fn number(self) -> u64 {
        self.0
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.digits()).map_err(|_| fmt::Error)?)
    }
}

impl std::borrow::Borrow<str> for AccountId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for AccountId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

const KEY_PREFIX: &str = "#key:";
