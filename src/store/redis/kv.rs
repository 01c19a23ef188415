//! The key-value store. A value starts with the id of the swap that wrote it, so that a swap which is
//! sent again can see that it has already succeeded.

use bytes::Bytes;

use super::codec::{KV, Numbers};
use super::{Redis, keys};
use crate::runtime::clock;
use crate::store::{Entry, Expect, Key, Namespace, StoreError};

impl Redis {
    pub(in crate::store) async fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        let mut call = KV.key(keys::kv_prefix(key.namespace, Some(key)));
        let value: Option<Vec<u8>> = self.connector.run(call.arg("get").arg(key.as_str())).await?;
        Ok(value.map(Bytes::from))
    }

    pub(in crate::store) async fn swap(
        &self,
        key: &Key,
        expect: Expect,
        new: Option<Entry>,
    ) -> Result<bool, StoreError> {
        let (namespace, now) = (key.namespace, clock::wall().millis());
        let max_bytes =
            if namespace == Namespace::Replies { self.policy.lock().replies } else { usize::MAX };
        let (expectation, expected) = match expect {
            Expect::Anything => (0, Bytes::new()),
            Expect::Exactly(None) => (1, Bytes::new()),
            Expect::Exactly(Some(value)) => (2, value),
        };
        let numbers = Numbers::default()
            .add([now, expectation, new.as_ref().is_some_and(|entry| entry.is_evictable).into()])
            .add(
                [namespace.max_entries(), max_bytes]
                    .map(|limit| (limit / keys::partitions(namespace)) as u64),
            )
            .optional([new.as_ref().map(|entry| entry.expires.millis())]);
        let value =
            [&self.unique().to_le_bytes()[..], new.as_ref().map_or(&[], |entry| &entry.value)]
                .concat();
        let mut call = KV.key(keys::kv_prefix(namespace, Some(key)));
        match self
            .connector
            .run(call.arg("swap").arg(key.as_str()).arg(numbers.0).arg(&expected[..]).arg(value))
            .await?
        {
            -1 => Err(StoreError::Crowded),
            swapped => Ok(swapped == 1),
        }
    }

    pub(in crate::store) async fn tickets(&self) -> Result<Vec<Bytes>, StoreError> {
        let values: Vec<Vec<u8>> = self
            .connector
            .run(KV.key(keys::kv_prefix(Namespace::Tickets, None)).arg("all"))
            .await?;
        Ok(values.into_iter().map(Bytes::from).collect())
    }
}
