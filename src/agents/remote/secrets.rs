//! Keeps an agent's credentials out of the errors in which it quotes them.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::HeaderMap;
use url::Url;

use crate::config::AgentConfig;

/// Anything shorter is too likely to be an ordinary word.
const SHORTEST: usize = 6;
/// A quote may be cut short, so a secret is known by this much of its start.
const START: usize = 12;

/// Those that the configuration holds.
pub fn of(agent: &AgentConfig) -> Vec<String> {
    let mut secrets = in_headers(&agent.credentials.headers);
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

pub fn hidden(text: &str, secrets: &[String]) -> String {
    // The last word, so that a token is found without its `Bearer`.
    let secrets = secrets.iter().filter_map(|secret| secret.split_whitespace().last());
    secrets.filter(|secret| secret.len() >= SHORTEST).fold(text.to_owned(), |text, secret| {
        let (start, end) = secret.split_at(secret.floor_char_boundary(START));
        let pieces = text.split(start).enumerate().map(|(at, piece)| {
            let same =
                piece.chars().zip(end.chars()).take_while(|(ours, its)| at > 0 && ours == its);
            &piece[same.map(|(c, _)| c.len_utf8()).sum()..]
        });
        pieces.collect::<Vec<_>>().join("[hidden]")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_whole_cut_short_or_encoded() {
        let url = "http://user:password@h/?code=a-very-long-query-value".parse().unwrap();
        let secrets = of(&AgentConfig::new("a".parse().unwrap(), vec![url]));
        let said = "password, Basic dXNlcjpwYXNzd29yZA==, a-very-long-query-value! a-very-long-qu";
        assert_eq!(hidden(said, &secrets), "[hidden], Basic [hidden], [hidden]! [hidden]");
    }
}
