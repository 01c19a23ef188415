//! The one allowance from which every held request and reply byte is drawn.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

pub struct Buffers {
    held: AtomicUsize,
    limit: AtomicUsize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Requests leave an eighth of the allowance, so that admitted calls have room for replies.
    Request,
    Reply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// This one body is past its own limit.
    Body,
    /// All bodies together are past `buffered_total`.
    Total,
}

impl Buffers {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { held: 0.into(), limit: limit.into() })
    }

    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Ordering::Relaxed);
    }

    pub fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }

    pub fn claim(self: &Arc<Self>, purpose: Purpose) -> Claim {
        Claim { buffers: Arc::clone(self), purpose, size: 0 }
    }

    /// An empty buffer that may grow to `limit`.
    pub fn buffer(self: &Arc<Self>, purpose: Purpose, limit: usize) -> Buffer {
        Buffer { bytes: Vec::new(), claim: self.claim(purpose), limit }
    }
}

/// A part of the allowance, which is given back on drop.
pub struct Claim {
    buffers: Arc<Buffers>,
    purpose: Purpose,
    size: usize,
}

impl Claim {
    pub fn resize(&mut self, size: usize) -> Result<(), Overflow> {
        let Buffers { held, limit } = &*self.buffers;
        if size > self.size {
            let limit = limit.load(Ordering::Relaxed);
            let limit = if self.purpose == Purpose::Request { limit - limit / 8 } else { limit };
            let grow =
                |held: usize| held.checked_add(size - self.size).filter(|held| *held <= limit);
            held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow)
                .map_err(|_| if size > limit { Overflow::Body } else { Overflow::Total })?;
        } else if size < self.size {
            held.fetch_sub(self.size - size, Ordering::Relaxed);
        }
        self.size = size;
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = self.resize(0);
    }
}

/// Bytes that count against the allowance for as long as anything refers to them.
pub struct Buffer {
    bytes: Vec<u8>,
    claim: Claim,
    limit: usize,
}

impl Buffer {
    /// Makes room for a body whose length is announced, so that one too many is refused unread.
    /// Only the start of a large one stays claimed, or heads alone could use up the allowance.
    pub fn expect(&mut self, length: usize) -> Result<(), Overflow> {
        const ON_TRUST: usize = 2 << 20;
        self.cover(length)?;
        self.claim.resize(length.min(ON_TRUST))?;
        self.bytes.reserve_exact(length.min(ON_TRUST));
        Ok(())
    }

    pub fn extend(&mut self, bytes: &[u8]) -> Result<(), Overflow> {
        self.cover(self.bytes.len() + bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Hands the contents over, and starts again empty.
    pub fn take(&mut self) -> Bytes {
        let empty = self.claim.buffers.buffer(self.claim.purpose, self.limit);
        Bytes::from_owner(std::mem::replace(self, empty))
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
        self.claim.resize(length.max(self.claim.size))
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
