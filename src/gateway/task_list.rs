//! The ids of the latest A2A tasks of each owner at each agent.

use std::collections::HashSet;

use super::{Caller, KEPT_FOR};
use crate::store::{Batch, Bucket, EvictionClass, Key, Retention};
use crate::stored::TaskList;
use crate::turn::Error;

const MAX_TASKS: usize = 1000;

impl Batch for TaskList {
    fn add(&mut self, Self { ids: newer }: &Self) {
        let mut seen = HashSet::new();
        let all = newer.iter().rev().chain(self.ids.iter().rev());
        let mut ids = Vec::from_iter(all.filter(|id| seen.insert(*id)).take(MAX_TASKS).cloned());
        ids.reverse();
        self.ids = ids;
    }
}

impl Caller {
    fn task_list_key(&self, agent: &str) -> Key {
        let names = [self.owner.id(), agent].map(str::as_bytes);
        Key::new("task list", &names).in_bucket(Bucket::Results)
    }

    pub fn add_to_task_list(&self, agent: &str, id: &str) {
        let retention =
            Retention { tenant: self.tenant, ttl: KEPT_FOR, eviction: EvictionClass::Normal };
        let add = |list: &mut TaskList| list.ids.push(id.into());
        self.gateway.task_lists.change(self.task_list_key(agent), retention, add);
    }

    /// Some of these may have expired.
    pub async fn listed_tasks(&self, agent: &str) -> Result<Vec<String>, Error> {
        self.gateway.task_lists.save().await?;
        let (list, _) = self.gateway.store.get::<TaskList>(self.task_list_key(agent)).await?;
        Ok(list.unwrap_or_default().ids)
    }
}
