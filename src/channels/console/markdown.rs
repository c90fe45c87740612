//! An agent's Markdown as HTML that runs no script and loads nothing.

use std::borrow::Cow;
use std::sync::LazyLock;

use ammonia::{Builder, UrlRelative};
use linkify::{LinkFinder, LinkKind};
use pulldown_cmark::{
    CowStr, Event, LinkType, Options, Parser, Tag, TagEnd, TextMergeStream, html,
};

/// An HTML parser takes time that grows with the square of the nesting depth.
const MAX_DEPTH: usize = 40;
/// Link references and table rows can expand a short text into huge HTML.
const MAX_GROWTH_FACTOR: usize = 16;
const MIN_BUDGET_BYTES: usize = 64 << 10;

static SANITISER: LazyLock<Builder<'static>> = LazyLock::new(|| {
    let mut builder = Builder::default();
    builder
        .url_schemes(["http", "https", "mailto", "data"].into())
        .url_relative(UrlRelative::Deny)
        .set_tag_attribute_value("a", "target", "_blank")
        .attribute_filter(|_, name, value| match (name, url::Url::parse(value)) {
            // Replace the media type, so that the browser downloads the file and never opens it.
            ("href", Ok(url)) if url.scheme() == "data" => {
                let (_, bytes) = url.path().split_once(";base64,")?;
                Some(format!("data:application/octet-stream;base64,{bytes}").into())
            }
            _ => Some(Cow::Borrowed(value)),
        });
    builder
});

/// Text that would cost too much to render is shown as preformatted text.
pub fn to_html(text: &str) -> String {
    let Some(events) = safe_events(text) else {
        return format!("<pre>{}</pre>", ammonia::clean_text(text));
    };
    let mut rendered = String::new();
    html::push_html(&mut rendered, events.into_iter());
    // The console's content security policy allows no inline style.
    let rendered = rendered.replace("<td style=\"text-align: ", "<td align=\"");
    SANITISER.clean(&rendered.replace("<th style=\"text-align: ", "<th align=\"")).to_string()
}

/// Turns raw HTML into text, and remote images and bare URLs into links. `None` if over a limit.
fn safe_events(text: &str) -> Option<Vec<Event<'_>>> {
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_TASKLISTS
        | Options::ENABLE_FOOTNOTES;
    let parsed = Parser::new_ext(text, options).map(|event| match event {
        Event::Html(html) | Event::InlineHtml(html) => Event::Text(html),
        Event::TaskListMarker(done) => Event::Text(if done { "☑ " } else { "☐ " }.into()),
        Event::SoftBreak => Event::HardBreak,
        event => event,
    });
    // `open_tags` has the end tag of each open element, or `None` if its start tag was dropped.
    let (mut events, mut open_tags) = (Vec::new(), Vec::<Option<TagEnd>>::new());
    let mut budget = text.len() * MAX_GROWTH_FACTOR + MIN_BUDGET_BYTES;
    for event in TextMergeStream::new(parsed) {
        let inside = |end| open_tags.contains(&Some(end));
        let may_link = ![TagEnd::Link, TagEnd::Image, TagEnd::CodeBlock].into_iter().any(inside);
        match event {
            Event::Start(_) if open_tags.len() >= MAX_DEPTH => return None,
            Event::Start(tag) => {
                budget = budget.checked_sub(min_html_bytes(&tag))?;
                let (tag, label) = safe_tag(tag, inside(TagEnd::Link));
                open_tags.push(tag.as_ref().map(Tag::to_end));
                events.extend(tag.map(Event::Start).into_iter().chain(label));
            }
            Event::End(_) => events.extend(open_tags.pop()?.map(Event::End)),
            Event::Text(text) if may_link => events.extend(link_bare_urls(&text)),
            event => events.push(event),
        }
    }
    Some(events)
}

/// The tag to write, if any, and a label to put after it.
fn safe_tag(tag: Tag<'_>, in_link: bool) -> (Option<Tag<'_>>, Option<Event<'_>>) {
    match tag {
        Tag::HtmlBlock => (Some(Tag::Paragraph), None),
        Tag::Image { link_type, dest_url, title, id } if !dest_url.starts_with("data:image/") => {
            let link = (!in_link).then_some(Tag::Link { link_type, dest_url, title, id });
            (link, Some(Event::Text("Image: ".into())))
        }
        tag => (Some(tag), None),
    }
}

fn min_html_bytes(tag: &Tag<'_>) -> usize {
    match tag {
        Tag::Link { dest_url, title, .. } | Tag::Image { dest_url, title, .. } => {
            dest_url.len() + title.len()
        }
        _ => "<td></td>".len(),
    }
}

fn link_bare_urls(text: &str) -> Vec<Event<'static>> {
    let mut events = Vec::new();
    for span in LinkFinder::new().kinds(&[LinkKind::Url]).spans(text) {
        let text = CowStr::from(span.as_str().to_owned());
        if span.kind().is_none() {
            events.push(Event::Text(text));
            continue;
        }
        let (link_type, title, id) = (LinkType::Autolink, "".into(), "".into());
        let link = Tag::Link { link_type, dest_url: text.clone(), title, id };
        events.extend([Event::Start(link), Event::Text(text), Event::End(TagEnd::Link)]);
    }
    events
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_runs_or_loads() {
        let link = |target: &str, text: &str| format!("<p><a{target}>{text}</a></p>\n");
        let cases = [
            ("<script>go()</script>", "<p>&lt;script&gt;go()&lt;/script&gt;</p>\n".into()),
            ("a <b onclick=go()>", "<p>a &lt;b onclick=go()&gt;</p>\n".into()),
            ("[a](javascript:go())", link("", "a")),
            ("[a](JaVa&#115;cript:go())", link("", "a")),
            ("https://e.test/a_b", link(" href=\"https://e.test/a_b\"", "https://e.test/a_b")),
            ("[![a](http://e.test/x)](http://e.test)", link(" href=\"http://e.test\"", "Image: a")),
            ("[a](/console/activity)", link("", "a")),
            ("[a](data:text/html,x)", link("", "a")),
            (
                "[a](DATA:text/html;base64,eA==)",
                link(" href=\"data:application/octet-stream;base64,eA==\"", "a"),
            ),
            ("![a](https://e.test/x.png)", link(" href=\"https://e.test/x.png\"", "Image: a")),
            (
                "![a](data:image/png;base64,eA==)",
                "<p><img src=\"data:image/png;base64,eA==\" alt=\"a\"></p>\n".into(),
            ),
        ];
        for (text, html) in cases {
            let found = to_html(text).replace(" target=\"_blank\"", "");
            assert_eq!(found.replace(" rel=\"noopener noreferrer\"", ""), html, "{text}");
        }
    }

    #[test]
    fn a_table_keeps_its_alignment() {
        assert!(to_html("|a|\n|-:|\n|1|").contains("<td align=\"right\">1</td>"));
    }

    #[test]
    fn text_that_would_expand_hugely_is_not_rendered() {
        let references =
            format!("{}\n\n[a]: http://e.test/{}", "[a] ".repeat(999), "x".repeat(9999));
        for text in [">".repeat(1000), references] {
            assert!(to_html(&text).len() < text.len() * MAX_GROWTH_FACTOR, "{text:.20}");
        }
    }
}
