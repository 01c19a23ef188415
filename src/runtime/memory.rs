//! The one memory budget that every buffered request and reply byte counts against.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use super::holdings::{Holdings, Resource};
use crate::share::{self, Held};

/// The budget as one workflow may use it, or the gateway itself.
pub struct MemoryBudget {
    total: Arc<Total>,
    holdings: Option<Arc<Holdings>>,
}

struct Total {
    held: AtomicUsize,
    limit: AtomicUsize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Requests leave an eighth of the budget, so that admitted calls have room for replies.
    Request,
    Reply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// This one body is past its own limit.
    Body,
    /// All bodies together are past `buffered_total`, or the workflow's are past its share of that.
    Total,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Arc<Self> {
        let total = Arc::new(Total { held: 0.into(), limit: limit.into() });
        Arc::new(Self { total, holdings: None })
    }

    /// The same budget, of which what is taken counts toward these holdings.
    pub fn held_by(&self, holdings: Arc<Holdings>) -> Arc<Self> {
        Arc::new(Self { total: Arc::clone(&self.total), holdings: Some(holdings) })
    }

    pub fn holdings(&self) -> Option<&Arc<Holdings>> {
        self.holdings.as_ref()
    }

    pub fn set_limit(&self, limit: usize) {
        self.total.limit.store(limit, Ordering::Relaxed);
    }

    pub fn held(&self) -> usize {
        self.total.held.load(Ordering::Relaxed)
    }

    pub fn permit(self: &Arc<Self>, purpose: Purpose) -> MemoryPermit {
        MemoryPermit { memory: Arc::clone(self), purpose, size: 0 }
    }

    /// Counts reply bytes that were built elsewhere, for as long as anything refers to them.
    pub fn adopt_reply(self: &Arc<Self>, bytes: Vec<u8>) -> Result<Bytes, Overflow> {
        self.buffer(Purpose::Reply, usize::MAX).adopt(bytes).map_err(|_| Overflow::Total)
    }

    /// An empty buffer that may grow to `limit`.
    pub fn buffer(self: &Arc<Self>, purpose: Purpose, limit: usize) -> Buffer {
        Buffer { bytes: Vec::new(), permit: self.permit(purpose), limit }
    }
}

/// A part of the budget, which is given back on drop.
pub struct MemoryPermit {
    memory: Arc<MemoryBudget>,
    purpose: Purpose,
    size: usize,
}

impl MemoryPermit {
    pub fn resize(&mut self, size: usize) -> Result<(), Overflow> {
        let held = &self.memory.total.held;
        if size > self.size {
            let mut before = held.load(Ordering::Relaxed);
            while let Err(changed) = held.compare_exchange_weak(
                before,
                self.grown(before, size)?,
                Ordering::Relaxed,
                Ordering::Relaxed,
            ) {
                before = changed;
            }
        } else if size < self.size {
            held.fetch_sub(self.size - size, Ordering::Relaxed);
        }
        if let Some(holdings) = self.memory.holdings.as_ref().filter(|_| size != self.size) {
            holdings.change(Resource::BufferedBytes, self.size as u64, size as u64);
        }
        self.size = size;
        Ok(())
    }

    /// What the total of `held` would become if this permit grew to `size`.
    fn grown(&self, held: usize, size: usize) -> Result<usize, Overflow> {
        let limit = self.memory.total.limit.load(Ordering::Relaxed);
        let holdings = self.memory.holdings.as_ref();
        let all = holdings.map(|it| it.held(Resource::BufferedBytes, 0)).unwrap_or_default();
        let [total, tenant, workflow] =
            [held as u64, all.tenant, all.workflow].map(|it| it.saturating_sub(self.size as u64));
        // Another tenant's replies may have gone into the last eighth, and must not shut a small one out.
        let free = limit.saturating_sub(held) as u64;
        let is_small = holdings.is_some() && tenant.saturating_add(size as u64) <= free / 8;
        let limit =
            if self.purpose == Purpose::Request && !is_small { limit - limit / 8 } else { limit };
        match share::admits(limit as u64, Held { total, tenant, workflow }, size as u64) {
            true => Ok(held + size.saturating_sub(self.size)),
            false if size > limit => Err(Overflow::Body),
            false => Err(Overflow::Total),
        }
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        let _ = self.resize(0);
    }
}

/// Bytes that count against the budget for as long as anything refers to them.
pub struct Buffer {
    bytes: Vec<u8>,
    permit: MemoryPermit,
    limit: usize,
}

impl Buffer {
    /// Makes room for a body whose length is announced, so that one too many is refused unread.
    /// None of it is claimed until it comes, or heads alone could use up the budget.
    pub fn expect(&mut self, length: usize) -> Result<(), Overflow> {
        // Address space only: its pages are not resident until they are written.
        const ON_TRUST: usize = 2 << 20;
        if length > self.limit {
            return Err(Overflow::Body);
        }
        self.permit.grown(self.permit.memory.held(), length)?;
        self.bytes.reserve_exact(length.min(ON_TRUST));
        Ok(())
    }

    pub fn extend(&mut self, bytes: &[u8]) -> Result<(), Overflow> {
        self.cover(self.bytes.len() + bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Takes charge of bytes that were built elsewhere.
    pub fn adopt(mut self, bytes: Vec<u8>) -> Result<Bytes, Overflow> {
        self.cover(bytes.len())?;
        self.bytes = bytes;
        Ok(self.freeze())
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }

    /// Hands the contents over, and starts again empty.
    pub fn take(&mut self) -> Bytes {
        let empty = self.permit.memory.buffer(self.permit.purpose, self.limit);
        std::mem::replace(self, empty).freeze()
    }

    /// Takes what it holds, with `pieces` after that.
    pub fn join(&mut self, pieces: &[Bytes]) -> Result<Bytes, Overflow> {
        self.expect(self.len() + pieces.iter().map(Bytes::len).sum::<usize>())?;
        pieces.iter().try_for_each(|piece| self.extend(piece))?;
        Ok(self.take())
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    fn cover(&mut self, length: usize) -> Result<(), Overflow> {
        if length > self.limit {
            return Err(Overflow::Body);
        }
        self.permit.resize(length.max(self.permit.size))
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
