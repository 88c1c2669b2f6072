//! RabbitMQ's language of queries, by which the directory decides tags and permissions.

use ldap3::Scope;

use super::term::Term::{self, Atom, List, Text, Tuple};
use crate::id::Name;

/// Each `dn` and each text is a pattern with `${variables}`.
#[derive(Clone, Debug)]
pub enum LdapQuery {
    Constant(bool),
    Exists {
        dn: String,
    },
    InGroup {
        dn: String,
        attribute: String,
    },
    InGroupNested {
        dn: String,
        attribute: String,
        scope: Scope,
    },
    /// The query of the first branch whose variable has the branch's value.
    For(Vec<QueryBranch>),
    Not(Box<LdapQuery>),
    And(Vec<LdapQuery>),
    Or(Vec<LdapQuery>),
    Equals(QueryOperand, QueryOperand),
    /// The second operand is a regular expression.
    Match(QueryOperand, QueryOperand),
}

#[derive(Clone, Debug)]
pub struct QueryBranch {
    pub variable: String,
    pub value: String,
    pub query: LdapQuery,
}

#[derive(Clone, Debug)]
pub enum QueryOperand {
    Text(String),
    /// All values of an entry's attribute.
    Attribute {
        dn: String,
        name: String,
    },
}

impl LdapQuery {
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::from_term(&Term::parse(text)?)
    }

    pub fn has_nested_groups(&self) -> bool {
        match self {
            Self::InGroupNested { .. } => true,
            Self::For(branches) => branches.iter().any(|branch| branch.query.has_nested_groups()),
            Self::Not(query) => query.has_nested_groups(),
            Self::And(queries) | Self::Or(queries) => queries.iter().any(Self::has_nested_groups),
            _ => false,
        }
    }

    /// Reads a list of the form `[{administrator, QUERY}, ...]`.
    pub fn parse_tags(text: &str) -> Result<Vec<(Name, Self)>, String> {
        let expected = || "expected a list such as [{administrator, {constant, false}}]".to_string();
        let List(items) = Term::parse(text)? else { return Err(expected()) };
        let tag = |item| match named_tuple(item) {
            Some((tag, [query])) => Ok((tag.into(), Self::from_term(query)?)),
            _ => Err(expected()),
        };
        items.iter().map(tag).collect()
    }

    fn from_term(term: &Term) -> Result<Self, String> {
        let (name, arguments) = named_tuple(term).ok_or("expected a query such as {constant, true}")?;
        let all = |terms: &[Term]| terms.iter().map(Self::from_term).collect::<Result<_, _>>();
        let nested = |dn: &String, attribute: &str, scope| Self::InGroupNested {
            dn: dn.clone(),
            attribute: attribute.into(),
            scope,
        };
        Ok(match (name, arguments) {
            ("constant", [Atom(value)]) if value == "true" || value == "false" => Self::Constant(value == "true"),
            ("exists", [Text(dn)]) => Self::Exists { dn: dn.clone() },
            ("in_group", [Text(dn)]) => Self::InGroup { dn: dn.clone(), attribute: "member".into() },
            ("in_group", [Text(dn), Text(attribute)]) => Self::InGroup { dn: dn.clone(), attribute: attribute.clone() },
            ("in_group_nested", [Text(dn)]) => nested(dn, "member", Scope::Subtree),
            ("in_group_nested", [Text(dn), Text(attribute)]) => nested(dn, attribute, Scope::Subtree),
            ("in_group_nested", [Text(dn), Text(attribute), Atom(scope)]) => match scope.as_str() {
                "subtree" => nested(dn, attribute, Scope::Subtree),
                "singlelevel" | "single_level" | "onelevel" | "one_level" => nested(dn, attribute, Scope::OneLevel),
                _ => return Err("expected the scope subtree or single_level".into()),
            },
            ("for", [List(branches)]) => Self::For(branches.iter().map(branch).collect::<Result<_, _>>()?),
            ("not", [query]) => Self::Not(Self::from_term(query)?.into()),
            ("and", [List(queries)]) => Self::And(all(queries)?),
            ("or", [List(queries)]) => Self::Or(all(queries)?),
            ("equals", [left, right]) => Self::Equals(operand(left)?, operand(right)?),
            ("match", [text, regex]) => Self::Match(operand(text)?, operand(regex)?),
            _ => return Err(format!("there is no query `{name}` with these {} arguments", arguments.len())),
        })
    }
}

/// The atom that a tuple starts with, and its other items.
fn named_tuple(term: &Term) -> Option<(&str, &[Term])> {
    let Tuple(items) = term else { return None };
    let [Atom(name), rest @ ..] = &items[..] else { return None };
    Some((name, rest))
}

fn branch(term: &Term) -> Result<QueryBranch, String> {
    let Some((variable, [Atom(value) | Text(value), query])) = named_tuple(term) else {
        return Err("expected a branch such as {permission, read, QUERY}".into());
    };
    Ok(QueryBranch { variable: variable.into(), value: value.clone(), query: LdapQuery::from_term(query)? })
}

fn operand(term: &Term) -> Result<QueryOperand, String> {
    match (term, named_tuple(term)) {
        (Text(text), _) | (_, Some(("string", [Text(text)]))) => Ok(QueryOperand::Text(text.clone())),
        (_, Some(("attribute", [Text(dn), Text(name)]))) => {
            Ok(QueryOperand::Attribute { dn: dn.clone(), name: name.clone() })
        }
        _ => Err("expected a string, {string, PATTERN} or {attribute, DN, NAME}".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_binaries_escapes_and_a_full_stop_are_read_as_erlang_does() {
        let text = "{'for', [ % who\n {vhost, <<\"a\\\"b\">>, {match, \"${name}\", {string, \"^\\\\d\" \"+\"}}}]}.";
        let LdapQuery::For(branches) = LdapQuery::parse(text).unwrap() else { panic!() };
        assert_eq!((branches[0].variable.as_str(), branches[0].value.as_str()), ("vhost", "a\"b"));
        assert!(matches!(&branches[0].query, LdapQuery::Match(_, QueryOperand::Text(regex)) if regex == r"^\d+"));
    }

    #[test]
    fn a_wrong_query_is_refused_with_its_cause() {
        for (text, cause) in [
            ("", "expected a word"),
            ("{constant true}", "expected a comma or a closing bracket at character 11"),
            ("{constant, maybe}", "no query `constant`"),
            ("{in_group, \"cn=a}", "not closed"),
            ("{constant, true} x", "the end of the query"),
            ("{match, \"a\", \"\\d\"}", "must be doubled"),
            ("{for, [{constant, true}]}", "expected a branch"),
            (&"{'not', ".repeat(100_000), "nested too deeply"),
        ] {
            let message = LdapQuery::parse(text).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
