//! The regular expressions in permissions and policies. They are not anchored, and may look ahead.

use std::hash::{Hash, Hasher};

use fancy_regex::{Regex, RegexBuilder};

use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

/// A compiled regular expression, with the text that the operator gave. Two patterns are equal if their texts are.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: Box<str>,
    /// `None` if the pattern matches every name.
    regex: Option<Regex>,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Refusal> {
        let invalid = |reason: &str| RefusalKind::Invalid.because(format!("invalid regular expression: {reason}"));
        if text.len() > limits::PATTERN_BYTES {
            return Err(invalid(&format!("it is longer than {} bytes", limits::PATTERN_BYTES)));
        }
        if matches!(text, "" | ".*" | "^.*" | "^") {
            return Ok(Self { text: text.into(), regex: None });
        }
        let mut builder = RegexBuilder::new(&from_pcre(text));
        builder.backtrack_limit(limits::PATTERN_BACKTRACKS).delegate_size_limit(limits::PATTERN_COMPILED_BYTES);
        let regex = builder.build().map_err(|error| invalid(&format!("'{text}': {error}")))?;
        Ok(Self { text: text.into(), regex: Some(regex) })
    }

    pub fn everything() -> Self {
        Self { text: ".*".into(), regex: None }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether the pattern matches somewhere in `name`. A name that takes too much backtracking does not match.
    pub fn matches(&self, name: &str) -> bool {
        self.regex.as_ref().is_none_or(|regex| regex.is_match(name).unwrap_or(false))
    }

    /// Like [`Pattern::matches`], but for a permission, in which the empty pattern grants access to no named resource.
    pub fn grants(&self, name: &str) -> bool {
        if self.text.is_empty() { name.is_empty() } else { self.matches(name) }
    }

    #[inline]
    pub fn grants_everything(&self) -> bool {
        self.regex.is_none() && !self.text.is_empty()
    }

    /// Compiles `text` with `{username}` and `{vhost}` replaced. [`Pattern::as_str`] still returns the original text.
    pub fn with_variables(text: &str, user: &str, vhost: &str) -> Result<Self, Refusal> {
        let expanded = text.split("{username}").map(|part| part.replace("{vhost}", &fancy_regex::escape(vhost)));
        let expanded = expanded.collect::<Vec<_>>().join(&fancy_regex::escape(user));
        Ok(Self { text: text.into(), ..Self::new(&expanded)? })
    }
}

/// Translates a pattern from PCRE, which RabbitMQ uses. In PCRE `\w`, `\d` and `\s` are ASCII, `\Q...\E` quotes, and
/// sets have no operators.
fn from_pcre(mut rest: &str) -> String {
    const CLASSES: [(&str, &str); 6] =
        [(r"\w", "word"), (r"\W", "^word"), (r"\d", "digit"), (r"\D", "^digit"), (r"\s", "space"), (r"\S", "^space")];
    let (mut out, mut is_in_set) = (String::new(), false);
    while let Some(first) = rest.chars().next() {
        let length = if let Some((escape, class)) = CLASSES.iter().find(|(escape, _)| rest.starts_with(escape)) {
            out += &if is_in_set { format!("[:{class}:]") } else { format!("[[:{class}:]]") };
            escape.len()
        } else if let Some(after) = rest.strip_prefix(r"\Q") {
            let quoted = after.split_once(r"\E").map_or(after, |(quoted, _)| quoted);
            out += &fancy_regex::escape(quoted);
            rest.len().min(quoted.len() + r"\Q\E".len())
        } else {
            let named_class = rest.strip_prefix("[:").and_then(|it| it.find(":]")).map(|end| end + "[::]".len());
            let length = match (first, is_in_set, named_class) {
                ('\\', ..) => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
                ('[', true, Some(length)) => length,
                ('[' | '&' | '~', true, _) => {
                    out.push('\\');
                    1
                }
                ('[', false, _) => ["[^]", "[]"].into_iter().find(|it| rest.starts_with(it)).map_or(1, str::len),
                _ => first.len_utf8(),
            };
            is_in_set = if is_in_set { first != ']' } else { first == '[' };
            out += &rest[..length];
            length
        };
        rest = &rest[length..];
    }
    out
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_may_look_ahead() {
        let pattern = Pattern::new(r"^(?!amq\.).*").unwrap();
        assert!(pattern.matches("orders") && !pattern.matches("amq.direct"));
    }

    #[test]
    fn a_pattern_means_what_it_means_in_rabbitmq() {
        for (text, fitting, other) in [
            (r"^[\w-.]+$", "a-b.c", "a/b"),
            (r"^[\w.-]{1,255}$", "a-b.c", "é"),
            (r"^\d\s\W$", "1 .", "٣ ."),
            (r"^\Qa.*\E\d", "a.*1", "ab1"),
            (r"^\Q(é", "(é", "é"),
            (r"^[[a&&b]+$", "[&a", "c"),
            (r"^[][:digit:]\]]+\\w$", r"]1\w", "1a"),
        ] {
            let pattern = Pattern::new(text).unwrap();
            assert!(pattern.matches(fitting) && !pattern.matches(other), "{text}");
        }
        assert!(Pattern::new("[é\\").is_err());
    }

    #[test]
    fn endless_backtracking_is_cut_off_and_grants_nothing() {
        assert!(!Pattern::new(r"^(a|aa|(?=a)a)+\1(?=b)").unwrap().grants(&"a".repeat(200)));
    }

    #[test]
    fn a_user_name_in_a_pattern_stands_for_itself() {
        let pattern = Pattern::with_variables("^{username}-{vhost}$", "a.b", "/").unwrap();
        assert!(pattern.grants("a.b-/") && !pattern.grants("axb-/"));
    }
}
