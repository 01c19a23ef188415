//! The ledger's records, as bytes. No I/O and no clock.
//!
//! A record is a length and a CRC-32, both 32-bit little-endian, and then a payload of whole accounts,
//! each after its id, in postcard's encoding. The last copy of an account wins, so replaying a record
//! twice is harmless, and compaction only has to append every account once more.
//!
//! From format version 2 on, a payload starts with a zero byte and the version. In version 1 it starts
//! with the length of an id, which is never zero. From version 4 on, a payload may also hold rows of usage,
//! each after a zero byte in the place of an id.

use anyhow::Context as _;
use postcard::ser_flavors::Flavor;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::usage::StoredRow;
use crate::budget::AccountId;
use crate::store::format;

pub(super) enum Item<T> {
    Account(AccountId, T),
    Usage(StoredRow),
}

/// A record's payload. It is built in steps, so that only the last need hold a lock that all calls share.
pub(super) struct Payload {
    bytes: Vec<u8>,
    is_valid: bool,
}

impl Payload {
    pub fn new<'a, T: Serialize + 'a>(
        version: usize,
        accounts: impl IntoIterator<Item = (&'a AccountId, &'a T)>,
    ) -> Self {
        let mut payload = Self { bytes: Vec::with_capacity(USUAL_RECORD), is_valid: true };
        if version > 1 {
            payload.bytes.extend([0, version as u8]);
        }
        accounts.into_iter().for_each(|account| payload.add(&account));
        payload
    }

    pub fn with_usage(mut self, rows: &[StoredRow]) -> Self {
        rows.iter().for_each(|row| self.add(&(0u8, row)));
        self
    }

    /// Adds it to `out` as a record that has yet to be given its checksum by [`seal`]. It adds nothing,
    /// and returns false, if the record would be too long to be read.
    pub fn append_to(&self, out: &mut Vec<u8>) -> bool {
        let fits = self.is_valid && self.bytes.len() <= MAX_RECORD;
        if fits {
            out.extend((self.bytes.len() as u64).to_le_bytes());
            out.extend_from_slice(&self.bytes);
        }
        fits
    }

    fn add(&mut self, item: &impl Serialize) {
        self.is_valid &= postcard::serialize_with_flavor(item, &mut *self).is_ok();
    }
}

impl Flavor for &mut Payload {
    type Output = ();

    /// Most numbers take one byte, for which a call of `memcpy` would cost more than all the rest.
    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            [byte] => self.bytes.push(*byte),
            _ => self.bytes.extend_from_slice(bytes),
        }
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Fills in the checksums of records that [`Payload::append_to`] has written.
pub(super) fn seal(mut records: &mut [u8]) {
    while let Some(([a, b, c, d, checksum @ ..], rest)) = records.split_first_chunk_mut::<HEADER>()
    {
        let (payload, rest) = rest.split_at_mut(u32::from_le_bytes([*a, *b, *c, *d]) as usize);
        *checksum = crc32fast::hash(payload).to_le_bytes();
        records = rest;
    }
}

/// Adds one whole record to `out`, if it is not too long to be read.
pub(super) fn encode<'a, T: Serialize + 'a>(
    out: &mut Vec<u8>,
    version: usize,
    accounts: impl IntoIterator<Item = (&'a AccountId, &'a T)>,
    usage: &[StoredRow],
) -> bool {
    let start = out.len();
    let fits = Payload::new(version, accounts).with_usage(usage).append_to(out);
    seal(&mut out[start..]);
    fits
}

/// Restores every intact record, and returns the offset of the first damage. `fields` says how many
/// fields an account has in each format version. A torn last record is not damage: its call was never sent.
pub(super) fn replay<T: DeserializeOwned>(
    bytes: &[u8],
    fields: &[usize],
    restore: &mut impl FnMut(Item<T>),
) -> anyhow::Result<Option<usize>> {
    let (mut at, mut bad_from, mut damage) = (0, None, None);
    while at < bytes.len() {
        let Some(payload) = checked_payload(&bytes[at..]) else {
            bad_from.get_or_insert(at);
            at += 1;
            continue;
        };
        damage = damage.or(bad_from);
        at += HEADER + payload.len();
        let (version, mut payload) = match payload {
            [0, version, rest @ ..] => (usize::from(*version), rest),
            _ => (1, payload),
        };
        let fields = fields.get(version.wrapping_sub(1));
        let fields = fields.with_context(|| format!("a record has format version {version}"))?;
        while !payload.is_empty() {
            if let [0, row @ ..] = payload {
                let (row, rest) = postcard::take_from_bytes(row)?;
                restore(Item::Usage(row));
                payload = rest;
                continue;
            }
            let (id, rest) = postcard::take_from_bytes(payload)?;
            let (account, rest) = format::decode_prefix(rest, *fields)?;
            restore(Item::Account(id, account));
            payload = rest;
        }
    }
    Ok(damage.or(bad_from.filter(|from| !is_torn(&bytes[*from..]))))
}

/// Whether the last record is one that holds nothing.
pub fn ends_empty(bytes: &[u8]) -> bool {
    let last = bytes.last_chunk::<{ HEADER + 2 }>();
    last.and_then(|last| checked_payload(last)).is_some()
}

/// Whether the end of a segment is what a crash leaves: the start of one record, and perhaps zeros.
fn is_torn(tail: &[u8]) -> bool {
    let written = tail.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    let length = tail.first_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize);
    written < HEADER || (length <= MAX_RECORD && written < HEADER + length)
}

fn checked_payload(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let length = u32::from_le_bytes(*length) as usize;
    let payload = rest.get(..length).filter(|_| (1..=MAX_RECORD).contains(&length))?;
    (crc32fast::hash(payload) == u32::from_le_bytes(*checksum)).then_some(payload)
}

const HEADER: usize = 8;
/// Room for a workflow, its tenant and a row of usage.
const USUAL_RECORD: usize = 512;
/// Far above a chain of the deepest tree with the longest names.
const MAX_RECORD: usize = 1 << 20;
