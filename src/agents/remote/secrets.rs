//! Redacts credentials from error text, since servers often quote them.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::HeaderMap;
use url::Url;

use crate::config::AgentConfig;
use crate::turn::{Outcome, Part};

/// A shorter secret is not redacted: it is too likely to match an ordinary word.
const MIN_SECRET_BYTES: usize = 6;
/// A quoted secret may be truncated, so it is recognised by a prefix of this length.
const PREFIX_BYTES: usize = 12;

/// Every secret in an agent's configuration.
pub fn in_agent_config(agent: &AgentConfig) -> Vec<String> {
    let mut secrets = in_headers(&agent.http.headers);
    if let Some(login) = agent.nats_cluster().map(|cluster| cluster.effective_auth()) {
        let password = login.user.map(|(_, password)| password);
        secrets.extend([password, login.token, login.nkey].into_iter().flatten());
    }
    secrets.extend(agent.urls.iter().flat_map(in_url));
    secrets
}

pub fn in_headers(headers: &HeaderMap) -> Vec<String> {
    headers.values().map(|value| String::from_utf8_lossy(value.as_bytes()).into()).collect()
}

pub fn in_url(url: &Url) -> Vec<String> {
    let mut secrets: Vec<_> = url.query_pairs().map(|(_, value)| value.into()).collect();
    if let Some(password) = url.password() {
        let basic = BASE64_STANDARD.encode(format!("{}:{password}", url.username()));
        secrets.extend([basic, password.into()]);
    }
    secrets
}

/// An agent may refuse a person's token by asking for a sign-in, and quote it there.
pub fn hide_in_question(mut outcome: Outcome, user_token: Option<String>) -> Outcome {
    let prompt = outcome.question.iter_mut().flat_map(|question| &mut question.prompt);
    let texts =
        prompt.filter_map(|part| if let Part::Text(text) = part { Some(text) } else { None });
    for text in texts.chain(outcome.needs.iter_mut().map(|need| &mut need.prompt)) {
        *text = redact(text, user_token.as_slice());
    }
    outcome
}

pub fn redact(text: &str, secrets: &[String]) -> String {
    // Match only the last word, so that a token is found without `Bearer` before it.
    let secrets = secrets.iter().filter_map(|secret| secret.split_whitespace().last());
    let secrets = secrets.filter(|secret| secret.len() >= MIN_SECRET_BYTES);
    secrets.fold(text.to_owned(), |text, secret| {
        let (prefix, suffix) = secret.split_at(secret.floor_char_boundary(PREFIX_BYTES));
        let pieces = text.split(prefix).enumerate().map(|(index, piece)| {
            let pairs = piece.chars().zip(suffix.chars());
            let matching = pairs.take_while(|(actual, expected)| index > 0 && actual == expected);
            &piece[matching.map(|(c, _)| c.len_utf8()).sum()..]
        });
        pieces.collect::<Vec<_>>().join("[hidden]")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_redacted_when_whole_truncated_or_encoded() {
        let url = "http://user:password@h/?code=a-very-long-query-value".parse().unwrap();
        let secrets = in_agent_config(&AgentConfig::new("a".parse().unwrap(), vec![url]));
        let text = "password, Basic dXNlcjpwYXNzd29yZA==, a-very-long-query-value! a-very-long-qu";
        assert_eq!(redact(text, &secrets), "[hidden], Basic [hidden], [hidden]! [hidden]");
    }
}
