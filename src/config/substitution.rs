//! Replaces each `$(NAME)` in a value by the value of that key, or else by that variable of the environment.
//!
//! No message shows the name, because a password may have a `$(` in it.

use foldhash::HashMap;

use super::Environment;
use super::file::SettingLine;

/// How long a chain of keys that name each other may be.
const DEEPEST_CHAIN: usize = 32;
/// How much text may be put in for all `$(NAME)` together.
const SUBSTITUTED_BYTES: usize = 16 << 20;

/// Expands the values of `lines`, in which each key occurs once.
pub fn expand(lines: &mut [SettingLine], environment: &Environment) -> Result<(), String> {
    let mut substitution = Substitution {
        written: lines.iter().map(|line| (line.key.as_str(), line.value.as_str())).collect(),
        environment,
        expanded: HashMap::default(),
        chain: Vec::new(),
        substituted_bytes: 0,
    };
    let values = lines.iter().map(|SettingLine { place, key, value, .. }| {
        substitution.value_of(key, value).map_err(|cause| format!("{place}: {key}: {cause}"))
    });
    let values = values.collect::<Result<Vec<_>, _>>()?;
    for (line, value) in lines.iter_mut().zip(values) {
        line.value = value;
    }
    Ok(())
}

struct Substitution<'a> {
    /// Each key's value as its file has it.
    written: HashMap<&'a str, &'a str>,
    environment: &'a Environment,
    /// The values that are finished. Each is worked out once, however often its key is named.
    expanded: HashMap<&'a str, String>,
    /// The keys whose values are being worked out.
    chain: Vec<&'a str>,
    substituted_bytes: usize,
}

impl<'a> Substitution<'a> {
    fn value_of(&mut self, key: &'a str, mut rest: &'a str) -> Result<String, &'static str> {
        if let Some(value) = self.expanded.get(key) {
            return Ok(value.clone());
        }
        if self.chain.contains(&key) {
            return Err("the value has a $(KEY) that depends on itself");
        }
        if self.chain.len() == DEEPEST_CHAIN {
            return Err("the value has a $(KEY) that leads through too many other keys");
        }
        self.chain.push(key);
        let mut value = String::new();
        while let Some((before, opened)) = rest.split_once("$(")
            && let Some((name, after)) = opened.split_once(')')
        {
            value.extend([before, &self.replacement(name.trim())?]);
            rest = after;
        }
        value += rest;
        self.chain.pop();
        self.expanded.insert(key, value.clone());
        Ok(value)
    }

    fn replacement(&mut self, name: &'a str) -> Result<String, &'static str> {
        let replacement = match (self.written.get(name), self.environment.get(name)) {
            (Some(&written), _) => self.value_of(name, written)?,
            (None, Some(variable)) => variable.into(),
            (None, None) if name.starts_with('<') => return Err("$(<PATH) must be the whole value"),
            (None, None) => return Err("the value has a $(NAME) that is not set, as a key or in the environment"),
        };
        self.substituted_bytes += replacement.len();
        if self.substituted_bytes > SUBSTITUTED_BYTES {
            return Err("the values become too long when each $(NAME) is replaced");
        }
        Ok(replacement)
    }
}
