//! An agent's files and data as Markdown. Names and URLs are escaped, so they stay text.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{File, FileSource, Part};
use crate::pattern::pattern;

/// A link or an image whose target is a data URL, or a bare one that is too long to be an example.
static DATA_URL: LazyLock<Regex> = LazyLock::new(|| {
    let (head, digit) = (r"data:([[:word:]/+.-]*)[[:word:];=.%-]*;base64,", "[A-Za-z0-9+/=_-]");
    pattern(&format!(r"!?\[((?:\\.|[^\\\[\]])*)\]\({head}({digit}+)\)|{head}({digit}{{256,}})"))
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
        let group = |at: [usize; 2]| at.into_iter().find_map(|at| Some(found.get(at)?.as_str()));
        let [name, media_type, bytes] = [[1, 1], [2, 4], [3, 5]]
            .map(|at| group(at).filter(|text| !text.is_empty()).map(|text| text.replace('\\', "")));
        let file = File { name, media_type, source: FileSource::Base64(bytes.unwrap_or_default()) };
        files.push_mut(file).mention()
    };
    if text.contains(";base64,")
        && let Cow::Owned(rest) = DATA_URL.replace_all(text, mention)
    {
        *text = rest;
    }
    files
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
