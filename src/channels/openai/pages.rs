//! Lists that are read a page at a time.

use std::cmp::Ordering::{Greater, Less};

use serde::Deserialize;
use serde_json::{Value, json};

use super::messages::invalid_field;
use crate::responses::not_found;
use crate::turn::Error;

const DEFAULT_PAGE_SIZE: usize = 20;
const MAX_PAGE_SIZE: usize = 100;

#[derive(Deserialize)]
pub struct Page {
    order: Option<Order>,
    after: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Order {
    Asc,
    Desc,
}

impl Page {
    /// Applies `after` to items whose ids sort by age. That item may then have been deleted.
    pub fn skip_by_id<T>(&mut self, items: &mut Vec<T>, id: impl Fn(&T) -> &String) {
        let wanted = if self.order == Some(Order::Asc) { Greater } else { Less };
        if let Some(after) = self.after.take() {
            items.retain(|item| id(item).cmp(&after) == wanted);
        }
    }

    pub fn select(self, items: Vec<Value>) -> Result<Value, Error> {
        self.select_up_to(items, DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
    }

    pub fn select_up_to(
        self,
        mut items: Vec<Value>,
        default: usize,
        max: usize,
    ) -> Result<Value, Error> {
        let limit = self.limit.unwrap_or(default);
        if !(1..=max).contains(&limit) {
            return Err(invalid_field("limit", &format!("must be from 1 to {max}")));
        }
        if self.order != Some(Order::Asc) {
            items.reverse();
        }
        if let Some(after) = &self.after {
            let at = items.iter().rposition(|item| item["id"] == **after);
            items.drain(..=at.ok_or_else(|| not_found("item", after))?);
        }
        let has_more = items.len() > limit;
        items.truncate(limit);
        Ok(list(&items, has_more))
    }
}

/// The ids of an empty list are empty strings, because the SDKs allow no null there.
pub fn list(items: &[Value], has_more: bool) -> Value {
    let [first, last] = [items.first(), items.last()]
        .map(|item| item.and_then(|item| item["id"].as_str()).unwrap_or_default());
    json!({"object": "list", "data": items, "first_id": first, "last_id": last, "has_more": has_more})
}
