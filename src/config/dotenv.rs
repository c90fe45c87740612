//! The `.env` file of a project. As in Vystak, a `$` or `\` in a value is a plain character.

use std::collections::HashMap;

use anyhow::{Context, Result};

/// Errors give only the line's number, since the line may hold a secret.
pub fn parse(text: &str) -> Result<HashMap<String, String>> {
    let (mut variables, mut rest) = (HashMap::new(), text.trim_start());
    while !rest.is_empty() {
        let line_number = || text[..text.len() - rest.len()].matches('\n').count() + 1;
        let mut after = rest;
        if !rest.starts_with('#') {
            let (name, value);
            (name, value, after) = assignment(rest).with_context(|| {
                format!("line {} is not NAME=value, or lacks a closing quote", line_number())
            })?;
            variables.insert(name.to_owned(), value.to_owned());
        }
        rest = after.split_once('\n').unwrap_or_default().1.trim_start();
    }
    Ok(variables)
}

/// The name and the value at the start of `text`, and what follows. Quotes may span lines.
fn assignment(text: &str) -> Option<(&str, &str, &str)> {
    let (name, rest) = text.strip_prefix("export ").unwrap_or(text).split_once('=')?;
    let name = name.trim_matches([' ', '\t']);
    if name.is_empty() || name.contains(char::is_whitespace) {
        return None;
    }
    let line = rest.lines().next().unwrap_or_default();
    let Some(quote) = line.trim_start().chars().next().filter(|c| ['"', '\''].contains(c)) else {
        let is_comment = |at: &usize| line[..*at].ends_with([' ', '\t']);
        let comment = line.match_indices('#').map(|(at, _)| at).find(is_comment);
        return Some((name, line[..comment.unwrap_or(line.len())].trim(), rest));
    };
    let quoted = &rest.trim_start()[1..];
    let ends_line = |at: &usize| {
        let after = quoted[at + 1..].trim_start_matches([' ', '\t']);
        after.is_empty() || after.starts_with(['\n', '#'])
    };
    let end = quoted.match_indices(quote).map(|(at, _)| at).find(ends_line)?;
    Some((name, &quoted[..end], &quoted[end..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        let text =
            "# keys\n\nA=1\nexport B = a$b#c  # note\nC=\"it's # \"here\"\" # x\nD=\nE='x\ny'";
        let expected =
            [("A", "1"), ("B", "a$b#c"), ("C", "it's # \"here\""), ("D", ""), ("E", "x\ny")];
        assert_eq!(parse(text).unwrap(), expected.map(|(a, b)| (a.into(), b.into())).into());
    }

    #[test]
    fn a_bad_line_is_named_and_not_shown() {
        for text in ["A=1\nsecret\nB=2", "A=1\nB=\"secret"] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with("line 2 ") && !error.contains("secret"), "{error}");
        }
    }
}
