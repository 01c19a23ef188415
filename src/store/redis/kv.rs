//! The shelf. A value starts with the id of the swap that wrote it, by which that swap knows its own
//! work if it is repeated.

use bytes::Bytes;

use super::codec::{Numbers, SHELF};
use super::{Redis, keys};
use crate::runtime::clock;
use crate::store::{Entry, Expect, Key, Namespace, StoreError};

impl Redis {
    pub(in crate::store) async fn get(&self, place: &Key) -> Result<Option<Bytes>, StoreError> {
        let mut call = SHELF.key(keys::rack(place.namespace, Some(place)));
        let value: Option<Vec<u8>> =
            self.connector.run(call.arg("get").arg(place.as_str())).await?;
        Ok(value.map(Bytes::from))
    }

    pub(in crate::store) async fn swap(
        &self,
        place: &Key,
        expect: Expect,
        new: Option<Entry>,
    ) -> Result<bool, StoreError> {
        let (namespace, now) = (place.namespace, clock::wall().millis());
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
                    .map(|limit| (limit / keys::parts_of(namespace)) as u64),
            )
            .maybe([new.as_ref().map(|entry| entry.expires.millis())]);
        let value =
            [&self.unique().to_le_bytes()[..], new.as_ref().map_or(&[], |entry| &entry.value)]
                .concat();
        let mut call = SHELF.key(keys::rack(namespace, Some(place)));
        match self
            .connector
            .run(call.arg("swap").arg(place.as_str()).arg(numbers.0).arg(&expected[..]).arg(value))
            .await?
        {
            -1 => Err(StoreError::Crowded),
            swapped => Ok(swapped == 1),
        }
    }

    pub(in crate::store) async fn tickets(&self) -> Result<Vec<Bytes>, StoreError> {
        let values: Vec<Vec<u8>> =
            self.connector.run(SHELF.key(keys::rack(Namespace::Tickets, None)).arg("all")).await?;
        Ok(values.into_iter().map(Bytes::from).collect())
    }
}
