//! Decision records, gathered here and written in batches to a stream for each workflow.

use std::collections::HashMap;

use parking_lot::Mutex;
use redis::ScriptInvocation;

use super::codec::{DECISIONS, millis};
use super::{Redis, keys};
use crate::budget::AccountId;
use crate::store::unwritten::Unwritten;
use crate::store::{DecisionEntry, StoreError};
use crate::telemetry::log;

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Vec<(AccountId, Vec<u8>)>>,
    /// The size of those.
    unwritten: Unwritten,
    /// Batches that Redis has not confirmed. Only the holder of this lock writes.
    unconfirmed: tokio::sync::Mutex<Vec<Batch>>,
}

/// Records of one tenant. A node's batches are numbered upward, so Redis can recognise a repeat.
struct Batch {
    number: u64,
    records: Vec<(AccountId, Vec<u8>)>,
}

impl Redis {
    pub(in crate::store) fn record(&self, id: &AccountId, line: &[u8]) {
        if !self.decisions.unwritten.admits(id, line.len()) {
            return log::count_dropped(1);
        }
        self.decisions.unwritten.add(line.len());
        let record = (id.clone(), line.into());
        self.decisions.waiting.lock().push(record);
    }

    pub(in crate::store) async fn save_decisions(&self, _: &AccountId) -> Result<(), StoreError> {
        self.write_decisions().await
    }

    pub(in crate::store) async fn decisions(
        &self,
        id: &AccountId,
    ) -> Result<Vec<DecisionEntry>, StoreError> {
        self.write_decisions().await?;
        let entries: Vec<(String, (String, Vec<u8>))> =
            self.connector.run(DECISIONS.key(keys::decisions(id)).arg("read")).await?;
        let read = |(entry, (_, line)): (String, (_, Vec<u8>))| {
            let (time, count) = entry.split_once('-')?;
            let seq = time.parse::<u64>().ok()? * 1000 + count.parse::<u64>().ok()?.min(999);
            let mut record: serde_json::Map<_, _> = serde_json::from_slice(&line).ok()?;
            record.insert("seq".into(), seq.into());
            Some(DecisionEntry { seq, record: record.into() })
        };
        Ok(entries.into_iter().rev().filter_map(read).collect())
    }

    pub(super) async fn write_decisions(&self) -> Result<(), StoreError> {
        let mut unconfirmed = self.decisions.unconfirmed.lock().await;
        self.confirm(&mut unconfirmed).await?;
        let mut by_tenant = HashMap::<_, Vec<_>>::new();
        let waiting = std::mem::take(&mut *self.decisions.waiting.lock());
        self.decisions.unwritten.remove(waiting.iter().map(|(_, line)| line.len()).sum());
        for record in waiting {
            by_tenant.entry(record.0.tenant().to_owned()).or_default().push(record);
        }
        // Redis does nothing else while a script runs, so a batch is kept short.
        let batches = by_tenant.values().flat_map(|records| records.chunks(MAX_BATCH));
        unconfirmed.extend(
            batches.map(|records| Batch { number: self.serial(), records: records.into() }),
        );
        unconfirmed.reverse();
        self.confirm(&mut unconfirmed).await
    }

    /// Writes batches from the last to the first.
    async fn confirm(&self, batches: &mut Vec<Batch>) -> Result<(), StoreError> {
        while let Some(Batch { number, records }) = batches.last() {
            let (tenant, policy) = (records[0].0.tenant().to_owned(), *self.policy.lock());
            let mut call = call(&tenant, "append");
            call.key(keys::of_tenant(&tenant, format_args!("batch:{:016x}", self.node)));
            call.arg(number).arg(millis(policy.retention)).arg(policy.decision_log);
            for (id, line) in records {
                call.key(keys::account(id)).key(keys::decisions(id)).arg(line);
            }
            match self.connector.run::<(u64, Vec<String>)>(&call).await {
                Ok((refused, streams)) => {
                    batches.pop();
                    log::count_dropped(refused);
                    // If this fails, the tenant's next batch is given the same names.
                    let _ = self.delete_streams(&tenant, &streams).await;
                }
                Err(error) if !self.connector.is_up() => return Err(error),
                // The trouble is this tenant's or its shard's, and must not hold up the others.
                Err(_) => {
                    let lost =
                        batches.extract_if(.., |batch| batch.records[0].0.tenant() == tenant);
                    log::count_dropped(lost.map(|batch| batch.records.len() as u64).sum());
                }
            }
        }
        Ok(())
    }

    /// It is tried during an outage too, since a full Redis is one.
    pub(super) async fn delete_streams(
        &self,
        tenant: &str,
        streams: &[String],
    ) -> Result<(), StoreError> {
        if streams.is_empty() {
            return Ok(());
        }
        self.connector.run_during_outage(call(tenant, "delete").key(streams)).await
    }
}

/// An operation of `decisions.lua`, with the keys that it starts with.
pub(super) fn call(tenant: &str, operation: &str) -> ScriptInvocation<'static> {
    let mut call = DECISIONS.key(&keys::decision_indexes(tenant));
    call.arg(operation);
    call
}

const MAX_BATCH: usize = 64;
