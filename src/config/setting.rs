//! A row of a table of settings.

use super::given::{Given, Objection};

pub struct Setting<T> {
    /// Synonyms. A `*` stands for any one word, and a last `**` for one or more.
    pub keys: &'static [&'static str],
    pub flag: Option<Flag>,
    pub apply: fn(&mut T, &Given<'_>) -> Result<(), Objection>,
}

pub struct Flag {
    pub name: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
}

impl<T> Setting<T> {
    /// If a key with these words is this setting's, the word that stands for the `*`, or else an empty one.
    pub fn claim<'a>(&self, words: &'a [String]) -> Option<&'a str> {
        self.keys.iter().find_map(|pattern| {
            let (mut words, mut free) = (words.iter(), "");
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
