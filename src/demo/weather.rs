//! Sample weather, the same for a city every time.

use super::places::{Place, places_in};
use super::{About, Ending, Heard, Response, Rules, at_once, mentions, say};
use crate::digest::Digest;
use crate::turn::TurnWriter;

pub static ABOUT: About = About {
    name: "weather-agent",
    description: "A rule-based demo agent that gives sample weather for a city, not a forecast.",
    skill: "weather",
    examples: &["What is the weather in Oslo?"],
};
pub const WORDS: &[&str] = &["weather", "forecast", "temperature", "rain", "raining", "sunny"];
const SKIES: [&str; 5] = ["sunny", "partly cloudy", "overcast", "rainy", "windy"];

pub struct Weather;

impl Rules for Weather {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn respond<'a>(&'a self, heard: &'a Heard, out: &'a TurnWriter) -> Response<'a> {
        let lines: Vec<_> = places_in(&heard.text).iter().map(weather_in).collect();
        at_once(if lines.is_empty() {
            let question = "For which city? I have sample weather for large cities, such as Oslo.";
            mentions(&heard.text, WORDS).then_some(Ending::Asks(question))
        } else {
            Some(say(
                out,
                &format!("{} This is sample data, not a real forecast.", lines.join(" ")),
            ))
        })
    }
}

fn weather_in(place: &Place) -> String {
    let [sky, warmth, ..] = Digest::of([place.name]).bytes();
    let sky = SKIES[usize::from(sky) % SKIES.len()];
    format!("The weather in {} is {sky}, {} °C.", place.name, 8 + warmth % 20)
}
