//! What a node does in the background. Each job has a task of its own, so none can delay a renewal.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Redis;
use crate::store::StoreError;

/// The tasks end when the store is dropped.
pub(super) fn start(store: &Arc<Redis>) {
    every(store, |store| async move {
        let _ = store.renew_leases().await;
        store.policy.lock().lease / 3
    });
    every(store, |store| async move {
        let _ = (store.register_tenants().await, store.write_decisions().await);
        Duration::from_millis(50)
    });
    every(store, |store| async move {
        let tenants = store.count_workflows().await.unwrap_or(0);
        Duration::from_millis(1000 + 20 * tenants as u64)
    });
    every(store, |store| async move {
        store.link.follow_sentinel().await;
        Duration::from_secs(1)
    });
}

/// `job` returns how long to wait before it is run again.
fn every<F: Future<Output = Duration> + Send>(
    store: &Arc<Redis>,
    job: impl Fn(Arc<Redis>) -> F + Send + 'static,
) {
    let store = Arc::downgrade(store);
    tokio::spawn(async move {
        while let Some(store) = store.upgrade() {
            let pause = job(store).await;
            tokio::time::sleep(pause).await;
        }
    });
}

impl Redis {
    pub(super) async fn renew_leases(&self) -> Result<(), StoreError> {
        let mut by_tenant = HashMap::<_, Vec<_>>::new();
        for lease in &self.leases {
            by_tenant
                .entry(lease.value().tenant().to_owned())
                .or_default()
                .push(lease.key().clone());
        }
        for (tenant, leases) in by_tenant {
            for batch in leases.chunks(256) {
                self.renew(&tenant, batch).await?;
            }
        }
        Ok(())
    }

    /// Returns how many tenants there are.
    async fn count_workflows(&self) -> Result<usize, StoreError> {
        let (tenants, mut workflows) = (self.tenants().await?, 0);
        for tenant in &tenants {
            workflows += self.tidy(tenant).await?;
        }
        self.workflows.store(workflows, Ordering::Relaxed);
        Ok(tenants.len())
    }
}
