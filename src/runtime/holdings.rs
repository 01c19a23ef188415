//! How much of this process's bounded resources each tenant and each workflow holds.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use foldhash::quality::RandomState;

use crate::share::{self, Held, Owner};

#[derive(Clone, Copy)]
pub enum Resource {
    BufferedBytes,
    Connections,
    DetachedCalls,
    KeyedCalls,
}

/// It has an entry only while someone refers to it, so the calls and connections that are open bound it.
#[derive(Default)]
pub struct Holders(DashMap<Box<str>, Weak<Holdings>, RandomState>);

/// What one workflow holds, or one tenant.
pub struct Holdings {
    name: Box<str>,
    amounts: [AtomicU64; 4],
    /// `None` for a tenant's own.
    tenant: Option<Arc<Holdings>>,
    holders: Arc<Holders>,
}

/// One of something that is counted, which is given back on drop.
pub struct Unit(Arc<Holdings>, Resource);

impl Holders {
    pub fn of(self: &Arc<Self>, owner: Owner<'_>) -> Arc<Holdings> {
        // Only a workflow's name has a slash, so the two cannot collide.
        self.find(owner.workflow).unwrap_or_else(|| {
            let tenant = self.find(owner.tenant).unwrap_or_else(|| self.add(owner.tenant, None));
            self.add(owner.workflow, Some(tenant))
        })
    }

    fn find(&self, name: &str) -> Option<Arc<Holdings>> {
        self.0.get(name)?.upgrade()
    }

    fn add(self: &Arc<Self>, name: &str, tenant: Option<Arc<Holdings>>) -> Arc<Holdings> {
        let (amounts, holders) = (Default::default(), Arc::clone(self));
        let new = Arc::new(Holdings { name: name.into(), amounts, tenant, holders });
        let mut entry = self.0.entry(name.into()).or_default();
        let first = entry.upgrade().unwrap_or_else(|| Arc::clone(&new));
        *entry = Arc::downgrade(&first);
        // Dropping one that lost the race locks the map too.
        drop(entry);
        first
    }
}

impl Holdings {
    pub fn is_of(&self, owner: Owner<'_>) -> bool {
        *self.name == *owner.workflow
    }

    /// `total` is what everyone holds.
    pub fn held(&self, resource: Resource, total: u64) -> Held {
        let amount = |it: &Self| it.amounts[resource as usize].load(Ordering::Relaxed);
        Held { total, tenant: self.tenant.as_deref().map_or(0, amount), workflow: amount(self) }
    }

    /// Takes one more, if that is within this workflow's share of `capacity`.
    pub fn take(
        self: &Arc<Self>,
        resource: Resource,
        total: usize,
        capacity: usize,
    ) -> Option<Unit> {
        share::admits(capacity as u64, self.held(resource, total as u64), 1).then(|| {
            self.change(resource, 0, 1);
            Unit(Arc::clone(self), resource)
        })
    }

    /// Notes that something which it holds has gone from one size to another.
    pub fn change(&self, resource: Resource, from: u64, to: u64) {
        for holdings in std::iter::once(self).chain(self.tenant.as_deref()) {
            holdings.amounts[resource as usize].fetch_add(to.wrapping_sub(from), Ordering::Relaxed);
        }
    }
}

impl Drop for Holdings {
    fn drop(&mut self) {
        self.holders.0.remove_if(&self.name, |_, latest| latest.strong_count() == 0);
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        self.0.change(self.1, 1, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_holds_what_its_workflows_hold_and_is_forgotten_with_them() {
        let holders = Arc::<Holders>::default();
        let of = |workflow| holders.of(Owner { tenant: "t", workflow });
        let units = ["t/a", "t/a", "t/b"].map(|it| of(it).take(Resource::Connections, 0, 9));
        assert_eq!(
            of("t/a").held(Resource::Connections, 7),
            Held { total: 7, tenant: 3, workflow: 2 }
        );

        drop(units);
        assert!(holders.0.is_empty());
    }
}
