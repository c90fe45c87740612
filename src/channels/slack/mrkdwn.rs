//! Converts Markdown to mrkdwn, Slack's markup. The only `<` in the output opens a link.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use url::Url;

const FENCE: &str = "```";
/// Less than half the size of a piece from [`split`], so that no link has to be cut.
const MAX_LINK_BYTES: usize = 1500;
const BROADCAST_MENTIONS: [&str; 4] = ["channel", "here", "everyone", "group"];

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

/// Puts an invisible word joiner into `@here` and the like, in case Slack parses them anyway.
pub fn disable_broadcasts(text: &str) -> String {
    let mut safe = String::new();
    for (at, part) in text.split('@').enumerate() {
        if at > 0 {
            let word = part.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
            // Email addresses and URLs are left alone, since a joiner would break them.
            let is_broadcast = !safe.ends_with(|c: char| c.is_alphanumeric() || c == '/')
                && BROADCAST_MENTIONS.iter().any(|each| each.eq_ignore_ascii_case(word));
            safe += if is_broadcast { "@\u{2060}" } else { "@" };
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
    bold_depth: usize,
}

impl Writer {
    fn write(&mut self, event: Event<'_>) {
        match event {
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) => self.out += "_",
            Event::Start(Tag::Strikethrough) | Event::End(TagEnd::Strikethrough) => self.out += "~",
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            Event::Code(code) => self.out += &format!("`{}`", escape_text(&code)),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.out += &escape_text(&text);
            }
            Event::SoftBreak | Event::HardBreak => self.out.push('\n'),
            Event::Rule => self.out += "———\n\n",
            Event::TaskListMarker(done) => self.out += if done { "☑ " } else { "☐ " },
            _ => {}
        }
    }

    fn open(&mut self, tag: Tag<'_>) {
        match tag {
            Tag::Heading { .. } | Tag::Strong | Tag::TableHead => self.set_bold(true),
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
            TagEnd::Strong => self.set_bold(false),
            TagEnd::Heading(_) => {
                self.set_bold(false);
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
                    self.set_bold(false);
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

    /// Only the outermost bold is marked, because a nested `*` would end it.
    fn set_bold(&mut self, on: bool) {
        self.bold_depth = if on { self.bold_depth + 1 } else { self.bold_depth - 1 };
        if self.bold_depth == usize::from(on) {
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

/// Escapes text so that it can neither form a Slack control sequence nor end a code block.
fn escape_text(text: &str) -> String {
    escape(text).replace(FENCE, "`\u{2060}`\u{2060}`")
}

fn link(label: &str, address: &str) -> String {
    let url = Url::parse(address).ok();
    let Some(url) = url.filter(|url| matches!(url.scheme(), "http" | "https" | "mailto")) else {
        let notice = if address.starts_with("data:") { " (a file that is not shown)" } else { "" };
        return format!("{label}{notice}");
    };
    let url = escape(&url.as_str().replace('|', "%7C").replace('`', "%60").replace(' ', "%20"));
    match label {
        _ if url.len() + label.len() > MAX_LINK_BYTES => format!("{label} ({url})"),
        "" => format!("<{url}>"),
        _ => format!("<{url}|{label}>"),
    }
}

/// Splits text into pieces of about `max_bytes`, at a line or word if possible, and never within a
/// link or an escape. A code block that is cut is closed, and reopened in the next piece.
pub fn split(mut rest: &str, max_bytes: usize) -> impl Iterator<Item = String> {
    let mut in_code = false;
    std::iter::from_fn(move || {
        let mut piece = &rest[..rest.floor_char_boundary(max_bytes)];
        if piece.len() < rest.len() {
            let break_at = |separator| piece.rfind(separator).filter(|at| *at > max_bytes / 2);
            piece = &piece[..break_at("\n").or(break_at(" ")).map_or(piece.len(), |at| at + 1)];
            for (open, close) in [('<', '>'), ('&', ';')] {
                let unclosed =
                    piece.rfind(open).filter(|at| *at > 0 && !piece[*at..].contains(close));
                piece = &piece[..unclosed.unwrap_or(piece.len())];
            }
        }
        rest = &rest[piece.len()..];
        let before = if in_code { "```\n" } else { "" };
        in_code ^= piece.matches(FENCE).count() % 2 == 1;
        let after = if in_code { "\n```" } else { "" };
        (!piece.is_empty()).then(|| format!("{before}{}{after}", piece.trim_end()))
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
        assert_eq!(disable_broadcasts("_@Here_ me@here.test"), "_@\u{2060}Here_ me@here.test");
    }

    #[test]
    fn a_code_block_that_is_cut_goes_on_in_the_next_piece() {
        let pieces: Vec<_> = split("```\none two\nthree\n```", 14).collect();
        assert_eq!(pieces, ["```\none two\n```", "```\nthree\n```"]);
    }

    #[test]
    fn names_and_links_that_only_look_like_a_broadcast_are_left_alone() {
        let text = "https://example.com/@here @channel4 @GroupSequence";
        assert_eq!(disable_broadcasts(text), text);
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
