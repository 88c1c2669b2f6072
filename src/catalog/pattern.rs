//! The regular expressions in permissions and policies. They are not anchored, and may look ahead.

use std::hash::{Hash, Hasher};

use fancy_regex::{Regex, RegexBuilder};

use crate::limits;
use crate::protocol::{Refusal, ReplyCode};

#[derive(Clone, Debug)]
pub struct Pattern {
    text: Box<str>,
    /// `None` if it matches everything.
    regex: Option<Regex>,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Refusal> {
        let invalid =
            |reason: &str| ReplyCode::PreconditionFailed.because(format!("invalid regular expression: {reason}"));
        if text.len() > limits::PATTERN_BYTES {
            return Err(invalid(&format!("it is longer than {} bytes", limits::PATTERN_BYTES)));
        }
        let compile = || {
            let mut builder = RegexBuilder::new(text);
            builder.backtrack_limit(limits::PATTERN_BACKTRACKS).delegate_size_limit(limits::PATTERN_COMPILED_BYTES);
            builder.build().map_err(|error| invalid(&format!("'{text}': {error}")))
        };
        let regex = (!matches!(text, "" | ".*" | "^.*" | "^")).then(compile).transpose()?;
        Ok(Self { text: text.into(), regex })
    }

    pub fn everything() -> Self {
        Self { text: ".*".into(), regex: None }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// A name that takes too much backtracking does not match.
    pub fn matches(&self, name: &str) -> bool {
        self.regex.as_ref().is_none_or(|regex| regex.is_match(name).unwrap_or(false))
    }

    /// In a permission, the empty pattern stands for nothing.
    pub fn grants(&self, name: &str) -> bool {
        if self.text.is_empty() { name.is_empty() } else { self.matches(name) }
    }

    #[inline]
    pub fn grants_everything(&self) -> bool {
        self.regex.is_none() && !self.text.is_empty()
    }

    /// Replaces `{username}` and `{vhost}` for matching, and keeps the text as it was given.
    pub fn with_variables(text: &str, user: &str, vhost: &str) -> Result<Self, Refusal> {
        let expanded = text.split("{username}").map(|part| part.replace("{vhost}", &fancy_regex::escape(vhost)));
        let expanded = expanded.collect::<Vec<_>>().join(&fancy_regex::escape(user));
        Ok(Self { text: text.into(), ..Self::new(&expanded)? })
    }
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
    fn endless_backtracking_is_cut_off_and_grants_nothing() {
        assert!(!Pattern::new(r"^(a|aa|(?=a)a)+\1(?=b)").unwrap().grants(&"a".repeat(200)));
    }

    #[test]
    fn a_user_name_in_a_pattern_stands_for_itself() {
        let pattern = Pattern::with_variables("^{username}-{vhost}$", "a.b", "/").unwrap();
        assert!(pattern.grants("a.b-/") && !pattern.grants("axb-/"));
    }
}
