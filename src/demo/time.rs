//! The real time in a named city or zone.

use super::places::{Place, places_in};
use super::{About, Ending, Heard, Response, Rules, at_once, mentions, say};
use crate::turn::TurnWriter;

pub static ABOUT: About = About {
    name: "time-agent",
    description: "A rule-based demo agent that tells the real time in a city or time zone.",
    skill: "time",
    examples: &["What time is it in Tokyo?", "time in Europe/Oslo"],
};
pub const WORDS: &[&str] = &["time", "clock", "date", "day"];

pub struct Time;

impl Rules for Time {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn respond<'a>(&'a self, heard: &'a Heard, out: &'a TurnWriter) -> Response<'a> {
        let lines: Vec<_> = places_in(&heard.text).into_iter().map(time_in).collect();
        at_once(if lines.is_empty() {
            let question = "Where? I know large cities, and time zones such as Europe/Oslo.";
            mentions(&heard.text, WORDS).then_some(Ending::Asks(question))
        } else {
            Some(say(out, &lines.join(" ")))
        })
    }
}

fn time_in(place: Place) -> String {
    let now = jiff::Timestamp::now().to_zoned_datetime(place.zone);
    format!("The time in {} is {}.", place.name, now.strftime("%H:%M on %A, %-d %B %Y (UTC%:z)"))
}
