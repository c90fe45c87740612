//! Sample weather, the same for a city every time.

use super::locations::{Location, locations_in};
use super::{CardText, Reply, mentions};
use crate::digest::Digest;

pub static CARD: CardText = CardText {
    name: "weather-agent",
    description: "A rule-based demo agent that gives sample weather for a city, not a forecast.",
    skill: "weather",
    examples: &["What is the weather in Oslo?"],
};
pub const KEYWORDS: &[&str] = &["weather", "forecast", "temperature", "rain", "raining", "sunny"];
const SKIES: [&str; 5] = ["sunny", "partly cloudy", "overcast", "rainy", "windy"];

pub fn reply(text: &str) -> Reply {
    let sentences: Vec<_> = locations_in(text).iter().map(weather_in).collect();
    if !sentences.is_empty() {
        Reply::Text(sentences.join(" ") + " This is sample data, not a real forecast.")
    } else if mentions(text, KEYWORDS) {
        Reply::Question("For which city? I have sample weather for large cities, such as Oslo.")
    } else {
        Reply::Help
    }
}

fn weather_in(location: &Location) -> String {
    let [sky, warmth, ..] = Digest::of([location.name]).bytes();
    let sky = SKIES[usize::from(sky) % SKIES.len()];
    format!("The weather in {} is {sky}, {} °C.", location.name, 8 + warmth % 20)
}
