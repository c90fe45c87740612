//! `GET /v1/usage`.

use axum::Json;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::{Value, json};

use super::params::Query;
use crate::gateway::Caller;
use crate::stored::{UsageCounts, UsageGroup};
use crate::turn::Error;
use crate::usage::{DAY_SECONDS, Day, today};

const DEFAULT_DAYS: u64 = 30;
const FIELDS: [&str; 3] = ["agent", "key", "user"];

#[derive(Deserialize)]
pub struct UsageQuery {
    since: Option<String>,
    group_by: Option<String>,
}

pub async fn list(caller: Caller, Query(query): Query<UsageQuery>) -> Result<Json<Value>, Error> {
    let since = query.since.as_deref().map_or(Ok(today() + 1 - DEFAULT_DAYS), parse_day)?;
    let group_by = query.group_by.unwrap_or_default();
    let fields = Vec::from_iter(group_by.split(',').map(str::trim).filter(|it| !it.is_empty()));
    if !fields.iter().all(|field| FIELDS.contains(field)) {
        let message = "`group_by` takes any of agent, key and user, with commas between them.";
        return Err(Error::invalid("group_by", message));
    }
    let is_admin = caller.is_admin();
    let only_user = caller.person().filter(|_| !is_admin).map(|person| &*person.subject);
    let regroup = |UsageGroup { agent, key, user }| {
        let is_own = key.as_deref() == caller.key_name()
            && only_user.is_none_or(|own| user.as_deref() == Some(own));
        let kept = |field, value: Option<String>| value.filter(|_| fields.contains(&field));
        // A subagent's turns count for whoever has started the chain, who may not know of it.
        let agent = kept("agent", agent.filter(|agent| caller.sees(agent)));
        (is_admin || is_own).then(|| UsageGroup {
            agent,
            key: kept("key", key),
            user: kept("user", user),
        })
    };
    let sums = caller.gateway.usage.sums(since, only_user, &caller.memory, regroup).await?;
    let row = |((day, group), counts): ((Day, UsageGroup), UsageCounts)| {
        let start = Timestamp::from_second((day * DAY_SECONDS) as i64).unwrap_or_default();
        let (mut row, group) = (json!(counts), json!(group));
        row["estimated"] = (counts.estimated_tokens > 0).into();
        row["day"] = TimeZone::UTC.to_datetime(start).date().to_string().into();
        fields.iter().for_each(|&field| row[field] = group[field].clone());
        row
    };
    Ok(Json(json!({"object": "list", "data": Value::from_iter(sums.into_iter().map(row))})))
}

fn parse_day(text: &str) -> Result<Day, Error> {
    // A `+` that was not escaped in the query has become a space.
    let time = || text.replace(' ', "+").parse::<Timestamp>().ok();
    let date =
        || Some(text.parse::<Date>().ok()?.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp());
    // A small number is more likely a year, or a date without its dashes.
    let number = text.parse().ok().filter(|seconds| !(1..100_000_000).contains(seconds));
    let seconds = number.or_else(|| Some(time().or_else(date)?.as_second()));
    let message = "`since` must be a date such as 2026-12-01, an RFC 3339 time, or Unix seconds.";
    let seconds: i64 = seconds.ok_or_else(|| Error::invalid("since", message))?;
    Ok(seconds.max(0) as u64 / DAY_SECONDS)
}
