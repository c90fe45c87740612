//! Collects changes in memory and adds them to their records each second, for records that many
//! turns change at once. A crash loses the changes of that second.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::{Key, Result, Retention, Store};
use crate::turn::Error;

const SAVE_EVERY: Duration = Duration::from_secs(1);

/// A record, or the changes that are to be added to it.
pub trait Batch: Default + Serialize + DeserializeOwned + Send + Sync + 'static {
    fn add(&mut self, newer: &Self);
}

pub struct BatchWriter<T> {
    store: Store,
    unsaved: Mutex<HashMap<Key, (Retention, T)>>,
    /// Held while changes are on their way from `unsaved` to the store.
    saving: tokio::sync::Mutex<()>,
}

impl<T: Batch> BatchWriter<T> {
    pub fn start(store: Store) -> Arc<Self> {
        let (unsaved, saving) = Default::default();
        let writer = Arc::new(Self { store, unsaved, saving });
        let periodic = writer.clone();
        tokio::spawn(async move {
            loop {
                sleep(SAVE_EVERY).await;
                // The store logs its own failures, and the changes wait for the next try.
                let _ = periodic.save_now().await;
            }
        });
        writer
    }

    pub fn change(&self, key: Key, retention: Retention, change: impl FnOnce(&mut T)) {
        change(&mut self.unsaved.lock().entry(key).or_insert_with(|| (retention, T::default())).1);
    }

    /// Returns once the changes so far are stored. A caller who leaves does not stop that.
    pub async fn save(self: &Arc<Self>) -> Result<()> {
        let writer = self.clone();
        tokio::spawn(async move { writer.save_now().await }).await.map_err(|_| Error::cut_off())?
    }

    async fn save_now(&self) -> Result<()> {
        let _saving = self.saving.lock().await;
        let (unsaved, mut result) = (take(&mut *self.unsaved.lock()), Ok(()));
        for (key, (retention, mut batch)) in unsaved {
            let add = |record: &mut T| {
                record.add(&batch);
                retention
            };
            if result.is_ok() {
                result = self.store.update(key, add).await.map(drop);
            }
            if result.is_err() {
                self.change(key, retention, |newer| {
                    batch.add(newer);
                    *newer = batch;
                });
            }
        }
        result
    }
}
