//! The settings that a broker has started with, as `ctl environment` shows them.

use std::collections::BTreeMap;

/// A value is not shown if its key has one of these in it. Nor is the query of a URL.
const SECRET_WORDS: [&str; 6] = ["pass", "secret", "cookie", "token", "_params", "credential"];

/// The values by key or flag. The values of a repeated flag are joined by commas.
#[derive(Clone, Debug, Default)]
pub struct AppliedSettings(pub BTreeMap<String, String>);

impl AppliedSettings {
    pub(super) fn record(&mut self, key: &str, value: &str) {
        let is_secret = SECRET_WORDS.iter().any(|word| key.to_ascii_lowercase().contains(word));
        let shown = match value.split_once('?') {
            _ if is_secret => "(hidden)",
            Some((url, _)) if url.contains("://") => &format!("{url}?(hidden)"),
            _ => value,
        };
        match self.0.get_mut(key) {
            Some(earlier) if key.starts_with("--") => earlier.extend([",", shown]),
            _ => _ = self.0.insert(key.into(), shown.into()),
        }
    }
}
