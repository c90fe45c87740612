//! Markdown as Slack's own markup. The only `<` that it writes opens a web or mail link.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use url::Url;

const FENCE: &str = "```";
/// Under half the size of a piece, so that no link has to be cut.
const LINK_BYTES: usize = 1500;
const BROADCASTS: [&str; 4] = ["channel", "here", "everyone", "group"];

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

/// Puts an invisible joiner into `@here` and its like, should Slack look for them after all.
pub fn defuse(text: &str) -> String {
    let mut safe = String::new();
    for (at, part) in text.split('@').enumerate() {
        if at > 0 {
            let word = part.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
            // In an address or a link, a joiner would break it.
            let pings = !safe.ends_with(|c: char| c.is_alphanumeric() || c == '/')
                && BROADCASTS.iter().any(|each| each.eq_ignore_ascii_case(word));
            safe += if pings { "@\u{2060}" } else { "@" };
        }
        safe += part;
    }
    safe
}

pub fn render(markdown: &str) -> String {
    let options =
        Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS | Options::ENABLE_TABLES;
    let mut writer = Writer::default();
    Parser::new_ext(markdown, options).for_each(|event| writer.write(event));
    writer.out.trim_end().into()
}

#[derive(Default)]
struct Writer {
    out: String,
    /// The next number of each open list, if it has numbers.
    lists: Vec<Option<u64>>,
    /// Where the label of each open link starts, and its address.
    links: Vec<(usize, String)>,
    /// Where the outermost quote starts, and how many are open. Slack has one level.
    quote: (usize, usize),
    bold: usize,
}

impl Writer {
    fn write(&mut self, event: Event<'_>) {
        match event {
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            Event::Code(code) => self.out += &format!("`{}`", plain(&code)),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.out += &plain(&text);
            }
            Event::SoftBreak | Event::HardBreak => self.out.push('\n'),
            Event::Rule => self.out += "———\n\n",
            Event::TaskListMarker(done) => self.out += if done { "☑ " } else { "☐ " },
            _ => {}
        }
    }

    fn open(&mut self, tag: Tag<'_>) {
        match tag {
            Tag::Heading { .. } | Tag::Strong | Tag::TableHead => self.embolden(true),
            Tag::Emphasis => self.out.push('_'),
            Tag::Strikethrough => self.out.push('~'),
            Tag::CodeBlock(_) => {
                self.end_line();
                self.out += "```\n";
            }
            Tag::BlockQuote(_) => {
                let (start, depth) = self.quote;
                self.quote = (if depth == 0 { self.out.len() } else { start }, depth + 1);
            }
            Tag::List(first) => self.lists.push(first),
            Tag::Item => {
                self.end_line();
                self.out += &"    ".repeat(self.lists.len().clamp(1, 6) - 1);
                match self.lists.last_mut() {
                    Some(Some(number)) => {
                        self.out += &format!("{number}. ");
                        *number += 1;
                    }
                    _ => self.out += "• ",
                }
            }
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((self.out.len(), dest_url.to_string()));
            }
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Strong => self.embolden(false),
            TagEnd::Emphasis => self.out.push('_'),
            TagEnd::Strikethrough => self.out.push('~'),
            TagEnd::Heading(_) => {
                self.embolden(false);
                self.end_block();
            }
            TagEnd::CodeBlock => {
                self.end_line();
                self.out += FENCE;
                self.end_block();
            }
            TagEnd::BlockQuote(_) => {
                self.quote.1 -= 1;
                if self.quote.1 == 0 {
                    let quoted = self.out.split_off(self.quote.0);
                    self.out.extend(quoted.trim_end().lines().map(|line| format!("> {line}\n")));
                    self.end_block();
                }
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.end_block();
            }
            TagEnd::TableCell => self.out += " | ",
            TagEnd::TableHead | TagEnd::TableRow => {
                self.out.truncate(self.out.strip_suffix(" | ").unwrap_or(&self.out).len());
                if tag == TagEnd::TableHead {
                    self.embolden(false);
                }
                self.end_line();
            }
            TagEnd::Link | TagEnd::Image => {
                // An image within a link is only its label.
                if let Some((start, address)) = self.links.pop().filter(|_| self.links.is_empty()) {
                    let label = self.out.split_off(start).replace('\n', " ");
                    self.out += &link(&label, &address);
                }
            }
            TagEnd::Paragraph | TagEnd::HtmlBlock | TagEnd::Table => self.end_block(),
            _ => {}
        }
    }

    /// Bold within bold would end it.
    fn embolden(&mut self, on: bool) {
        self.bold = if on { self.bold + 1 } else { self.bold - 1 };
        if self.bold == usize::from(on) {
            self.out.push('*');
        }
    }

    fn end_line(&mut self) {
        if !self.out.is_empty() && !self.out.ends_with('\n') {
            self.out.push('\n');
        }
    }

    fn end_block(&mut self) {
        self.end_line();
        if self.lists.is_empty() && !self.out.ends_with("\n\n") {
            self.out.push('\n');
        }
    }
}

/// Text that can neither form a control sequence nor end a code block.
fn plain(text: &str) -> String {
    escape(text).replace(FENCE, "`\u{2060}`\u{2060}`")
}

fn link(label: &str, address: &str) -> String {
    let url = Url::parse(address).ok();
    let Some(url) = url.filter(|url| matches!(url.scheme(), "http" | "https" | "mailto")) else {
        let lost = if address.starts_with("data:") { " (a file that is not shown)" } else { "" };
        return format!("{label}{lost}");
    };
    let url = escape(&url.as_str().replace('|', "%7C").replace('`', "%60").replace(' ', "%20"));
    match label {
        _ if url.len() + label.len() > LINK_BYTES => format!("{label} ({url})"),
        "" => format!("<{url}>"),
        _ => format!("<{url}|{label}>"),
    }
}

/// Pieces of about `most` bytes, cut at a line or a word if there is one, never within a link or
/// an escape. A code block that is cut is closed, and opened again.
pub fn split(mut rest: &str, most: usize) -> impl Iterator<Item = String> {
    let mut in_code = false;
    std::iter::from_fn(move || {
        let mut head = &rest[..rest.floor_char_boundary(most)];
        if head.len() < rest.len() {
            let late = |gap| head.rfind(gap).filter(|at| *at > most / 2);
            head = &head[..late("\n").or(late(" ")).map_or(head.len(), |at| at + 1)];
            for (open, close) in [('<', '>'), ('&', ';')] {
                let unclosed =
                    head.rfind(open).filter(|at| *at > 0 && !head[*at..].contains(close));
                head = &head[..unclosed.unwrap_or(head.len())];
            }
        }
        rest = &rest[head.len()..];
        let before = if in_code { "```\n" } else { "" };
        in_code ^= head.matches(FENCE).count() % 2 == 1;
        let after = if in_code { "\n```" } else { "" };
        (!head.is_empty()).then(|| format!("{before}{}{after}", head.trim_end()))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn markdown_becomes_slack_markup() {
        let cases = [
            ("# A **b**\n\n**c** *d* ~~e~~ `<f>`", "*A b*\n\n*c* _d_ ~e~ `&lt;f&gt;`"),
            ("- a\n  1. b\n  2. c\n- [x] d\n\ne", "• a\n    1. b\n    2. c\n• ☑ d\n\ne"),
            ("> a\n> b\n\n```rust\nc && d\n```", "> a\n> b\n\n```\nc &amp;&amp; d\n```"),
            ("[a](https://h.test/?b|c&d) [e](!here)", "<https://h.test/?b%7Cc&amp;d|a> e"),
            ("|a|b|\n|-|-|\n|1|2|", "*a | b*\n1 | 2"),
            ("x &lt;!here&gt; <@U1>", "x &lt;!here&gt; &lt;@U1&gt;"),
        ];
        for (markdown, expected) in cases {
            assert_eq!(render(markdown), expected);
        }
        assert_eq!(defuse("_@Here_ me@here.test"), "_@\u{2060}Here_ me@here.test");
    }

    #[test]
    fn a_code_block_that_is_cut_goes_on_in_the_next_piece() {
        let pieces: Vec<_> = split("```\none two\nthree\n```", 14).collect();
        assert_eq!(pieces, ["```\none two\n```", "```\nthree\n```"]);
    }

    #[test]
    fn names_and_links_that_only_look_like_a_broadcast_are_left_alone() {
        let text = "https://example.com/@here @channel4 @GroupSequence";
        assert_eq!(defuse(text), text);
    }

    proptest! {
        #![proptest_config(crate::seeded(1, 256))]

        #[test]
        fn no_piece_has_a_control_sequence_but_whole_links(
            text in r"(<|>|!here|@U1|&lt;|&#60;|\[|\]\(|\)|!|\||https://h/|`|```|\n|- |\*|é| |\\){0,120}",
        ) {
            let link = regex::Regex::new("<https://[^<>]*>").unwrap();
            let rendered = render(&text);
            let longest = link.find_iter(&rendered).map(|link| link.len()).max().unwrap_or(0);
            for piece in split(&rendered, 2 * longest + 20) {
                prop_assert!(!link.replace_all(&piece, "").contains('<'), "{piece}");
            }
        }
    }
}
