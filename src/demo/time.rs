//! The real time in a named city or zone.

use super::locations::{Location, locations_in};
use super::{CardText, Reply, mentions};

pub static CARD: CardText = CardText {
    name: "time-agent",
    description: "A rule-based demo agent that tells the real time in a city or time zone.",
    skill: "time",
    examples: &["What time is it in Tokyo?", "time in Europe/Oslo"],
};
pub const KEYWORDS: &[&str] = &["time", "clock", "date", "day"];

pub fn reply(text: &str) -> Reply {
    let sentences: Vec<_> = locations_in(text).into_iter().map(time_in).collect();
    if !sentences.is_empty() {
        Reply::Text(sentences.join(" "))
    } else if mentions(text, KEYWORDS) {
        Reply::Question("Where? I know large cities, and time zones such as Europe/Oslo.")
    } else {
        Reply::Help
    }
}

fn time_in(Location { name, zone }: Location) -> String {
    let now = jiff::Timestamp::now().to_zoned_datetime(zone);
    format!("The time in {name} is {}.", now.strftime("%H:%M on %A, %-d %B %Y (UTC%:z)"))
}
