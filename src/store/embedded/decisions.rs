//! Each workflow's latest decision records, as JSON lines on disk.
//!
//! A million workflows' records fit neither in memory nor in a file each. So workflows are spread
//! over a fixed number of files, and a look-up scans one of them. Nothing is synced: these records
//! explain spending, and the ledger is what counts it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::fs::FileExt as _;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memchr::memmem;
use parking_lot::Mutex;
use serde_json::Value;

use super::disk_queue::DiskQueue;
use super::retention;
use crate::budget::AccountId;
use crate::store::unwritten::Unwritten;
use crate::store::{DecisionEntry, StoreError};
use crate::telemetry::log;
use crate::time::Timestamp;

pub(in crate::store) struct DecisionLog {
    shards: Vec<Shard>,
    /// Over all shards.
    unwritten: Unwritten,
    capacity: AtomicUsize,
    disk: DiskQueue,
}

struct Shard {
    path: PathBuf,
    queue: Mutex<Queue>,
    /// The file's length when it was last compacted. Only the holder of this lock touches the file.
    compacted: Mutex<usize>,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    sequence: u64,
}

impl DecisionLog {
    pub fn new(folder: PathBuf, capacity: usize) -> Self {
        let shard = |number| Shard {
            path: folder.join(format!("{number:02}.jsonl")),
            queue: Mutex::default(),
            compacted: Mutex::default(),
        };
        let shards = (0..SHARDS).map(shard).collect();
        Self {
            shards,
            unwritten: Unwritten::default(),
            capacity: capacity.into(),
            disk: DiskQueue::new(),
        }
    }

    /// Runs one of the methods that block, for a caller on a worker.
    pub async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        id: &AccountId,
        method: fn(&Self, &AccountId) -> io::Result<T>,
    ) -> Result<T, StoreError> {
        let (log, id) = (Arc::clone(self), id.clone());
        self.disk.run(move |_| method(&log, &id).map_err(|_| StoreError::Unavailable)).await
    }

    /// `line` is a JSON object and a newline.
    pub fn append(&self, id: &AccountId, line: &[u8], now: Timestamp) {
        if !self.unwritten.admits(id, line.len()) {
            return log::count_dropped(1);
        }
        let queue = &mut *self.shard(id).queue.lock();
        let before = queue.lines.len();
        // Following the clock keeps the numbers rising across restarts.
        queue.sequence = (queue.sequence + 1).max(now.millis() * 1000);
        queue.lines.extend_from_slice(br#"{"seq":"#);
        let _ = serde_json::to_writer(&mut queue.lines, &queue.sequence);
        queue.lines.push(b',');
        queue.lines.extend_from_slice(&line[1..]);
        self.unwritten.add(queue.lines.len() - before);
    }

    pub fn read(&self, id: &AccountId) -> io::Result<Vec<DecisionEntry>> {
        let shard = self.shard(id);
        let mut compacted = shard.compacted.lock();
        let _ = self.write_out(shard, &mut compacted);
        let text = match fs::read(&shard.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            text => text?,
        };
        drop(compacted);

        let key = format!(r#""tenant":"{}","workflow":"{}""#, id.tenant(), id.workflow());
        let own = newest_first(&text).filter(|line| owner(line) == Some(key.as_bytes()));
        let mut entries: Vec<_> = own.filter_map(parse).take(KEPT).collect();
        entries.reverse();
        Ok(entries)
    }

    /// The bytes that wait to be written.
    pub fn queued(&self) -> usize {
        self.unwritten.bytes()
    }

    pub fn flush(&self) {
        for shard in &self.shards {
            let _ = self.write_out(shard, &mut shard.compacted.lock());
        }
    }

    pub fn flush_for(&self, id: &AccountId) -> io::Result<()> {
        let shard = self.shard(id);
        self.write_out(shard, &mut shard.compacted.lock())
    }

    pub fn set_capacity(&self, capacity: usize) {
        self.capacity.store(capacity, Relaxed);
    }

    fn shard(&self, id: &AccountId) -> &Shard {
        &self.shards[crc32fast::hash(id.as_str().as_bytes()) as usize % SHARDS]
    }

    /// Lines stay queued if the file cannot be opened, and are counted as lost if it cannot be written.
    fn write_out(&self, shard: &Shard, compacted: &mut usize) -> io::Result<()> {
        if shard.queue.lock().lines.is_empty() {
            return Ok(());
        }
        let mut file = File::options().read(true).append(true).create(true).open(&shard.path)?;
        let length = file.metadata()?.len();
        let mut last = [b'\n'];
        if length > 0 && file.read_exact_at(&mut last, length - 1).is_ok() && last != [b'\n'] {
            file.write_all(b"\n")?;
        }
        let lines = log::take_batch(&mut shard.queue.lock().lines);
        self.unwritten.remove(lines.len());
        file.write_all(&lines)
            .inspect_err(|_| log::count_dropped(newest_first(&lines).count() as u64))?;

        let capacity = self.capacity.load(Relaxed) / SHARDS;
        if length as usize + lines.len() > capacity.min(3 * *compacted + SLACK) {
            let kept = latest(&fs::read(&shard.path)?, capacity / 2);
            let draft = shard.path.with_extension("draft");
            fs::write(&draft, &kept).and_then(|()| fs::rename(&draft, &shard.path))?;
            *compacted = kept.len();
        }
        Ok(())
    }
}

fn parse(line: &[u8]) -> Option<DecisionEntry> {
    let record: Value = serde_json::from_slice(line).ok()?;
    Some(DecisionEntry { seq: record["seq"].as_u64()?, record })
}

/// Each workflow's latest lines, and of all those as many as their owners' shares of `room` allow.
fn latest(text: &[u8], room: usize) -> Vec<u8> {
    let (mut counts, mut records) = (HashMap::new(), Vec::new());
    for line in newest_first(text) {
        let owner = owner(line).unwrap_or_default();
        let count = counts.entry(owner).or_insert(0);
        if *count < KEPT {
            *count += 1;
            let tenant = &owner[..memmem::find(owner, br#","workflow":"#).unwrap_or(0)];
            // A root's name ends at the closing quote, or where its child's begins.
            let root_end = memchr::memchr(b'~', owner).unwrap_or(owner.len().saturating_sub(1));
            records.push(retention::Record { tenant, tree: &owner[..root_end], line });
        }
    }
    let mut kept = retention::fitting(&records, room as u64);
    kept.reverse();
    kept.concat()
}

/// Whole lines, each with its newline.
fn newest_first(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut starts = memchr::memrchr_iter(b'\n', text).map(|newline| newline + 1).chain([0]);
    let end = starts.next().unwrap_or(0);
    starts.scan(end, |end, start| Some(&text[start..std::mem::replace(end, start)]))
}

/// The part of a line that names its tenant and workflow.
fn owner(line: &[u8]) -> Option<&[u8]> {
    line.get(memmem::find(line, br#""tenant":"#)?..memmem::find(line, br#","request_id":"#)?)
}

/// Part of the format: a workflow's file follows from it.
const SHARDS: usize = 64;
const KEPT: usize = 1000;
const SLACK: usize = 2 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    fn add(log: &DecisionLog, id: &AccountId, numbers: std::ops::Range<u64>) {
        for number in numbers {
            let line =
                format!(r#"{{"tenant":"t","workflow":"{}","request_id":{number}}}"#, id.workflow());
            log.append(id, format!("{line}\n").as_bytes(), Timestamp::default());
        }
    }

    fn numbers(log: &DecisionLog, id: &AccountId) -> Vec<u64> {
        log.read(id).unwrap().iter().map(|it| it.record["request_id"].as_u64().unwrap()).collect()
    }

    #[test]
    fn a_busy_workflow_keeps_its_latest_and_evicts_none_of_another_in_its_file() {
        let folder = tempfile::tempdir().unwrap();
        let log = DecisionLog::new(folder.path().into(), 1 << 30);
        let busy = AccountId::new("t", "busy");
        let mut others = (0..).map(|number| AccountId::new("t", &format!("w{number}")));
        let quiet = others.find(|id| log.shard(id).path == log.shard(&busy).path).unwrap();
        add(&log, &quiet, 0..3);
        add(&log, &busy, 0..40_000);

        assert_eq!(numbers(&log, &busy), (39_000..40_000).collect::<Vec<_>>());
        assert_eq!(numbers(&log, &quiet), [0, 1, 2]);
        assert!(fs::metadata(&log.shard(&busy).path).unwrap().len() < SLACK as u64);
    }

    #[test]
    fn past_its_capacity_the_oldest_are_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let (log, id) =
            (DecisionLog::new(folder.path().into(), SHARDS * 4096), AccountId::new("t", "w"));
        add(&log, &id, 0..500);
        let kept = numbers(&log, &id);
        assert!(kept.len() < 100 && kept.last() == Some(&499), "{kept:?}");
    }

    #[test]
    fn a_tree_or_a_tenant_that_fills_a_file_loses_only_its_own() {
        let line = |tenant: &str, workflow: &str| {
            format!(r#"{{"tenant":"{tenant}","workflow":"{workflow}","request_id":0}}"#) + "\n"
        };
        let bystanders = line("acme", "sibling") + &line("other", "run");
        let children: String = (0..1000).map(|n| line("acme", &format!("greedy~{n}"))).collect();
        let roots: String = (0..1000).map(|n| line("noisy", &format!("run{n}"))).collect();

        let kept = latest([&*bystanders, &children, &roots].concat().as_bytes(), 10_000);

        let kept = String::from_utf8(kept).unwrap();
        assert!(kept.starts_with(&bystanders) && (9_800..=10_000).contains(&kept.len()), "{kept}");
        assert!(kept.contains("greedy~999") && kept.contains("run999"), "{kept}");
    }

    #[test]
    fn a_torn_line_does_not_affect_later_ones() {
        let folder = tempfile::tempdir().unwrap();
        let (log, id) = (DecisionLog::new(folder.path().into(), 1 << 30), AccountId::new("t", "w"));
        fs::write(&log.shard(&id).path, r#"{"seq":1,"tenant":"t","workflow":"w","request_id":7"#)
            .unwrap();
        add(&log, &id, 0..2);
        assert_eq!(numbers(&log, &id), [0, 1]);
    }
}
