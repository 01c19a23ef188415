//! One section of the shelf, as a folder with a file for each value.
//!
//! A file is its expiry, whether it may be evicted, the value, and a CRC-32 of those. It is renamed
//! into place, so `kill -9` leaves the old value or the new.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::store::{Entry, Expect, Namespace, StoreError};
use crate::time::Timestamp;

pub(in crate::store) struct Rack {
    namespace: Namespace,
    folder: PathBuf,
    index: Mutex<Index>,
    max_bytes: AtomicUsize,
}

#[derive(Default)]
struct Index {
    slots: HashMap<String, Slot>,
    /// For those that must be kept and for those that need not be, their keys by expiry.
    by_expiry: [BTreeSet<(Timestamp, String)>; 2],
    bytes: usize,
}

struct Slot {
    /// Replies stay on disk. Every other value is small.
    value: Option<Bytes>,
    size: usize,
    expires: Timestamp,
    is_evictable: bool,
}

impl Rack {
    pub fn open(namespace: Namespace, folder: PathBuf) -> io::Result<Self> {
        let mut index = Index::default();
        for file in fs::read_dir(&folder)? {
            let (path, name) = file.map(|file| (file.path(), file.file_name()))?;
            match (name.into_string(), read_slot(namespace, &path)?) {
                (Ok(key), Some(slot)) if !key.starts_with('.') => index.insert(key, slot),
                // A draft, or what a power cut left.
                _ => fs::remove_file(path)?,
            }
        }
        Ok(Self { namespace, folder, index: index.into(), max_bytes: usize::MAX.into() })
    }

    /// It blocks only for a reply.
    pub fn get(&self, key: &str, now: Timestamp) -> io::Result<Option<Bytes>> {
        let Some(kept) = self.index.lock().live(key, now).map(|slot| slot.value.clone()) else {
            return Ok(None);
        };
        if kept.is_some() {
            return Ok(kept);
        }
        match fs::read(self.folder.join(key)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Ok(checked_value(file?.into())),
        }
    }

    pub fn all(&self, now: Timestamp) -> Vec<Bytes> {
        let index = self.index.lock();
        index
            .slots
            .values()
            .filter(|slot| now < slot.expires)
            .filter_map(|slot| slot.value.clone())
            .collect()
    }

    pub fn swap(
        &self,
        key: &str,
        expect: &Expect,
        new: Option<Entry>,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        // Written before the lock is taken, so that a large value holds nobody up.
        let draft = self.folder.join(format!(".{:x}", fastrand::u64(..)));
        let written = new.as_ref().map_or(Ok(()), |entry| fs::write(&draft, encode(entry)));
        let swapped =
            written.map_err(unavailable).and_then(|()| self.commit(key, expect, new, &draft, now));
        if swapped != Ok(true) {
            let _ = fs::remove_file(draft);
        }
        swapped
    }

    pub fn sweep(&self, now: Timestamp) {
        loop {
            let mut index = self.index.lock();
            let due = index
                .by_expiry
                .iter()
                .filter_map(BTreeSet::first)
                .find(|(expires, _)| *expires <= now);
            let Some((_, key)) = due.cloned() else { return };
            self.discard(&mut index, &key);
        }
    }

    pub fn set_max_bytes(&self, max_bytes: usize) {
        self.max_bytes.store(max_bytes, Ordering::Relaxed);
    }

    fn commit(
        &self,
        key: &str,
        expect: &Expect,
        new: Option<Entry>,
        draft: &Path,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        let index = &mut *self.index.lock();
        let current = index.live(key, now).and_then(|slot| slot.value.clone());
        if *expect != Expect::Anything && *expect != Expect::Exactly(current) {
            return Ok(false);
        }
        let Some(Entry { value, expires, is_evictable }) = new else {
            self.discard(index, key);
            return Ok(true);
        };

        let (size, max_bytes) = (value.len(), self.max_bytes.load(Ordering::Relaxed));
        let is_full = |index: &Index| {
            index.slots.len() >= self.namespace.max_entries() || index.bytes + size > max_bytes
        };
        while !index.slots.contains_key(key) && is_full(index) {
            let oldest = index.by_expiry[usize::from(true)].first().filter(|_| size <= max_bytes);
            let (_, oldest) = oldest.cloned().ok_or(StoreError::Crowded)?;
            self.discard(index, &oldest);
        }
        fs::rename(draft, self.folder.join(key)).map_err(unavailable)?;
        let value = (self.namespace != Namespace::Replies).then_some(value);
        index.remove(key);
        index.insert(key.to_owned(), Slot { value, size, expires, is_evictable });
        Ok(true)
    }

    fn discard(&self, index: &mut Index, key: &str) {
        index.remove(key);
        let _ = fs::remove_file(self.folder.join(key));
    }
}

impl Index {
    fn live(&self, key: &str, now: Timestamp) -> Option<&Slot> {
        self.slots.get(key).filter(|slot| now < slot.expires)
    }

    fn insert(&mut self, key: String, slot: Slot) {
        self.bytes += slot.size;
        self.by_expiry[usize::from(slot.is_evictable)].insert((slot.expires, key.clone()));
        self.slots.insert(key, slot);
    }

    fn remove(&mut self, key: &str) {
        if let Some((key, slot)) = self.slots.remove_entry(key) {
            self.bytes -= slot.size;
            self.by_expiry[usize::from(slot.is_evictable)].remove(&(slot.expires, key));
        }
    }
}

fn encode(entry: &Entry) -> Vec<u8> {
    let mut file =
        [&entry.expires.millis().to_le_bytes()[..], &[entry.is_evictable.into()], &entry.value]
            .concat();
    file.extend(crc32fast::hash(&file).to_le_bytes());
    file
}

fn checked_value(file: Bytes) -> Option<Bytes> {
    let (body, checksum) = file.split_last_chunk()?;
    let is_intact = body.len() >= HEADER && crc32fast::hash(body) == u32::from_le_bytes(*checksum);
    is_intact.then(|| file.slice(HEADER..body.len()))
}

/// Of a reply, only the header is read.
fn read_slot(namespace: Namespace, path: &Path) -> io::Result<Option<Slot>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let size = (file.metadata()?.len() as usize).saturating_sub(HEADER + CHECKSUM);
    let is_on_disk = namespace == Namespace::Replies;
    file.take(if is_on_disk { HEADER as u64 } else { MAX_SMALL_FILE }).read_to_end(&mut bytes)?;
    let Some(&[ref expires @ .., is_evictable]) = bytes.first_chunk::<HEADER>() else {
        return Ok(None);
    };
    let (expires, is_evictable) =
        (Timestamp::from_millis(u64::from_le_bytes(*expires)), is_evictable != 0);
    let value = checked_value(bytes.into());
    Ok((is_on_disk || value.is_some()).then_some(Slot { value, size, expires, is_evictable }))
}

fn unavailable(_: io::Error) -> StoreError {
    StoreError::Unavailable
}

const HEADER: usize = 9;
const CHECKSUM: usize = 4;
const MAX_SMALL_FILE: u64 = 1 << 20;
