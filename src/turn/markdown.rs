//! An agent's files and data as Markdown. Names and URLs are escaped, so they stay text.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use base64::{DecodeError, Engine};
use regex::{Captures, Regex};

use super::{File, FileSource, Part};
use crate::pattern::pattern;

/// A data URL, bare or as the target of a link or an image. A short one may be an example in code.
static DATA_URL: LazyLock<Regex> = LazyLock::new(|| {
    let link_start = r"!?\[(?<name>(?:\\.|[^\\\[\]])*)\]\(";
    let head = r"data:(?<type>[[:word:]/+.-]*)[[:word:];=.%-]*;base64,";
    pattern(&format!(r"(?:{link_start})?{head}(?<digits>[A-Za-z0-9+/=_-]{{256,}})(?<end>\))?"))
});

pub fn render(part: &Part) -> String {
    match part {
        Part::Text(text) => text.clone(),
        Part::File(file) => link(file),
        // No line of pretty JSON starts with a backtick, so nothing in it closes the fence.
        Part::Data(data) => format!("```json\n{data:#}\n```"),
    }
}

fn link(file: &File) -> String {
    let media_type = file.media_type.as_deref().unwrap_or("application/octet-stream");
    let is_image = media_type.starts_with("image/");
    let label = escape(file.name.as_deref().unwrap_or(if is_image { "image" } else { "file" }));
    let target = match &file.source {
        FileSource::Base64(bytes) => {
            let bytes = bytes.replace(['\r', '\n'], "");
            format!("data:{};base64,{}", encode(media_type), encode(&bytes))
        }
        FileSource::Url(url) if runs_script(url) => return format!("{label} ({})", escape(url)),
        FileSource::Url(url) => encode(url),
    };
    format!("{}[{label}]({target})", if is_image { "!" } else { "" })
}

/// Takes the files out of a text that has them as data URLs, and leaves their names.
pub fn take_data_urls(text: &mut String) -> Vec<File> {
    let mut files = Vec::new();
    let mention = |found: &Captures<'_>| {
        let group = |name| Some(found.name(name)?.as_str().replace('\\', ""));
        let [name, media_type] = ["name", "type"].map(|it| group(it).filter(|it| !it.is_empty()));
        let mut file =
            File { name, media_type, source: FileSource::Base64(found["digits"].into()) };
        let end = group("end").filter(|_| found.name("name").is_none()).unwrap_or_default();
        let mention = file.mention() + &end;
        // An agent refuses the whole message if a file's bytes cannot be decoded.
        if let Ok(bytes) = decode_base64(&found["digits"]) {
            file.source = FileSource::Base64(BASE64_STANDARD.encode(bytes));
            files.push(file);
        }
        mention
    };
    if text.contains(";base64,")
        && let Cow::Owned(rest) = DATA_URL.replace_all(text, mention)
    {
        *text = rest;
    }
    files
}

/// A2A allows both alphabets, with or without padding.
pub fn decode_base64(digits: &str) -> Result<Vec<u8>, DecodeError> {
    let digits = digits.replace(['\r', '\n', '='], "").replace('-', "+").replace('_', "/");
    BASE64_STANDARD_NO_PAD.decode(digits)
}

fn runs_script(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "javascript" | "vbscript"))
}

pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if r"\`*_[]<>&!|~$".contains(c) {
            escaped.push('\\');
        }
        escaped.push(if c.is_control() { ' ' } else { c });
    }
    escaped
}

/// Percent-encodes what could end a link's target, and defuses character references.
fn encode(url: &str) -> String {
    let mut encoded = String::with_capacity(url.len());
    for (at, c) in url.char_indices() {
        if c.is_ascii_control() || " ()<>\"\\`".contains(c) {
            let _ = write!(encoded, "%{:02X}", c as u8);
        } else if c == '&' && starts_reference(&url[at + 1..]) {
            encoded.push_str("&amp;");
        } else {
            encoded.push(c);
        }
    }
    encoded
}

fn starts_reference(rest: &str) -> bool {
    rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '#').starts_with(';')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_url(name: &str, url: &str) -> String {
        let source = FileSource::Url(url.into());
        render(&Part::File(File { name: Some(name.into()), media_type: None, source }))
    }

    #[test]
    fn names_and_urls_cannot_break_out_of_a_link() {
        assert_eq!(
            by_url("a](x) <b>\n!", "https://e.test/a b)?x=1&y=(2"),
            r"[a\](x) \<b\> \!](https://e.test/a%20b%29?x=1&y=%282)"
        );
    }

    #[test]
    fn a_script_url_is_not_a_link() {
        assert_eq!(by_url("a", " JavaScript:go()"), "a ( JavaScript:go())");
        assert_eq!(by_url("a", "javascript&#58;go"), "[a](javascript&amp;#58;go)");
    }
}
