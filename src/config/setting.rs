//! The rows of the tables of settings, and the macro that writes them.

use super::value::{SettingError, SettingValue};

/// One setting: its keys, its flag, and how its value is applied to a `T`.
pub struct Setting<T> {
    /// The keys that name this setting. A `*` matches any one word, and a final `**` matches one or more.
    pub keys: &'static [&'static str],
    pub flag: Option<Flag>,
    pub apply: fn(&mut T, &SettingValue<'_>) -> Result<(), SettingError>,
}

/// The command-line flag of a setting.
pub struct Flag {
    pub name: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
}

impl<T> Setting<T> {
    /// Matches a key against this setting's patterns. Returns the word that the `*` matched, or an empty one.
    pub fn match_key<'a>(&self, words: &'a [String]) -> Option<&'a str> {
        self.keys.iter().find_map(|pattern| {
            let mut words = words.iter();
            let mut free = "";
            for wanted in pattern.split('.') {
                match (wanted, words.next()?) {
                    ("**", _) => return Some(free),
                    ("*", word) => free = word,
                    (wanted, word) if wanted.eq_ignore_ascii_case(word) => {}
                    _ => return None,
                }
            }
            words.next().is_none().then_some(free)
        })
    }
}

/// Rows of the form `"key" | "synonym", --"flag" "VALUE" "help" => effect;`, in which the flag is optional.
macro_rules! settings {
    (|$target:ident, $given:ident| $($($key:literal)|* $(, --$flag:literal $value:literal $help:literal)? => $effect:expr;)*) => {
        &[$($crate::config::setting::Setting {
            keys: &[$($key),*],
            flag: settings!(@flag $($flag $value $help)?),
            #[allow(unused_variables, reason = "not every effect needs both")]
            apply: |$target, $given| {
                $effect;
                Ok(())
            },
        }),*]
    };
    (@flag) => { None };
    (@flag $name:literal $value_name:literal $help:literal) => {
        Some($crate::config::setting::Flag { name: $name, value_name: $value_name, help: $help })
    };
}
pub(super) use settings;
