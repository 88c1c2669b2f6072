//! A topic permission with `{client_id}`, which means something else for each connection.

use crate::catalog::Pattern;
use crate::id::Name;

const VARIABLE: &str = "{client_id}";
/// A compiled pattern takes more memory than all the rest of a connection, and most devices use only a few topics. So a
/// connection keeps the pattern only once it has needed it this often.
const USES_BEFORE_KEEPING: u8 = 8;

/// The values of the variables in a topic permission.
#[derive(Clone, Copy)]
pub struct TopicVariables<'a> {
    pub user: &'a Name,
    pub vhost: &'a Name,
    /// Without a client id, `{client_id}` is no variable.
    pub client_id: Option<&'a Name>,
}

/// One connection's reading of one pattern.
#[derive(Debug, Default)]
pub struct ClientIdPattern {
    uses: u8,
    kept: Option<Box<Pattern>>,
}

impl ClientIdPattern {
    /// Whether `pattern`, which must be the same in each call, grants the routing key.
    pub fn grants(&mut self, pattern: &Pattern, variables: TopicVariables<'_>, key: &str) -> bool {
        let Some(client_id) = variables.client_id.filter(|_| pattern.as_str().contains(VARIABLE)) else {
            return pattern.grants(key);
        };
        if let Some(kept) = &self.kept {
            return kept.grants(key);
        }
        // In a binding key such an id would be a wildcard, and match the topics of all other clients.
        if client_id.split('.').any(|word| matches!(word, "*" | "#")) {
            return false;
        }
        let text = pattern.as_str().replace(VARIABLE, &fancy_regex::escape(client_id));
        let Ok(expanded) = Pattern::with_variables(&text, variables.user, variables.vhost) else { return false };
        let is_granted = expanded.grants(key);
        self.uses += 1;
        if self.uses == USES_BEFORE_KEEPING {
            self.kept = Some(expanded.into());
        }
        is_granted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_id_stands_only_for_itself() {
        let (user, vhost) = (&Name::from("ada"), &Name::from("/"));
        let pattern = Pattern::with_variables(r"^{username}\.{client_id}$", user, vhost).unwrap();
        for (client_id, key, is_granted) in [
            ("pump", "ada.pump", true),
            ("pump", "ada.fan", false),
            ("p.*p", "ada.pump", false),
            ("a|", "ada.pump", false),
            ("(", "ada.(", true),
            ("{username}", "ada.ada", false),
            ("{username}", "ada.{username}", true),
            ("#", "ada.#", false),
            ("a.*", "ada.a.*", false),
        ] {
            let variables = TopicVariables { user, vhost, client_id: Some(&client_id.into()) };
            let mut reading = ClientIdPattern::default();
            for _ in 0..=USES_BEFORE_KEEPING {
                assert_eq!(reading.grants(&pattern, variables, key), is_granted, "{client_id} {key}");
            }
        }
    }
}
