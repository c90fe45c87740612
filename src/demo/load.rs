//! Streams a chosen number of tokens at a chosen pace, for load testers.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{CardText, Input, Reply};
use crate::turn::{Error, Event, TurnWriter, Usage};

pub static CARD: CardText = CardText {
    name: "load-agent",
    description: "A rule-based demo agent for load tests. It streams up to 16384 tokens, one word \
                  each, at once or at a chosen pace.",
    skill: "load",
    examples: &["200 tokens at 50 per second", "tokens=64 delay=10ms"],
};
const MAX_TOKENS: u32 = 16_384;
const LENGTH_PARAMETERS: [&str; 3] = ["max_completion_tokens", "max_tokens", "max_output_tokens"];
const MAX_PAUSE: Duration = Duration::from_secs(60);
const WORDS: [&str; 8] = [" one", " two", " three", " four", " five", " six", " seven", " eight"];

pub async fn reply(input: &Input, output: &TurnWriter) -> Result<Reply, Error> {
    let (tokens, pause) = parse_count_and_pause(&input.text);
    // Load testers send random text, and give the length in a parameter.
    let parameters = &input.metadata["openai"];
    let length = LENGTH_PARAMETERS.iter().find_map(|name| parameters[name].as_f64());
    let Some(tokens) = tokens.or(length) else { return Ok(Reply::Help) };
    let tokens = (tokens as u32).min(MAX_TOKENS);
    let start = Instant::now();
    for (index, word) in (0..tokens).zip(WORDS.iter().cycle()) {
        if index > 0 && !pause.is_zero() {
            sleep_until(start + pause * index).await;
        }
        output.push(Event::Answer(if index == 0 { word.trim_start() } else { word }));
        output.wait_for_room(0).await?;
    }
    let input_tokens = input.text.split_whitespace().count() as u64;
    Ok(Reply::Streamed(Usage { input_tokens, output_tokens: tokens.into() }))
}

/// The number of tokens that the text asks for, and the pause between them.
fn parse_count_and_pause(text: &str) -> (Option<f64>, Duration) {
    let start: String = text.chars().take(200).collect();
    let start = start.to_lowercase().replace("ms", " ms").replace("/s", " per");
    let words: Vec<_> =
        start.split([' ', '\n', '=', ':', ',']).filter(|word| !word.is_empty()).collect();
    // The number after its `key`, or before its `unit`.
    let number = |key: &str, unit: &str| {
        let after_key = words.windows(2).filter(|pair| pair[0] == key).map(|pair| pair[1]);
        let before_unit = words.windows(2).filter(|pair| pair[1].starts_with(unit));
        after_key.chain(before_unit.map(|pair| pair[0])).find_map(|word| word.parse::<f64>().ok())
    };
    let seconds =
        number("delay", "ms").map(|ms| ms / 1000.0).or(number("rate", "per").map(f64::recip));
    let pause = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    (number("tokens", "token"), pause.unwrap_or_default().min(MAX_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn count_and_pause_are_read_in_both_forms() {
        let ms = Duration::from_millis;
        assert_eq!(parse_count_and_pause(CARD.examples[0]), (Some(200.0), ms(20)));
        assert_eq!(parse_count_and_pause(CARD.examples[1]), (Some(64.0), ms(10)));
        assert_eq!(parse_count_and_pause("rate=4 tokens=1e9"), (Some(1e9), ms(250)));
        assert_eq!(parse_count_and_pause("hello").0, None);
    }
}
