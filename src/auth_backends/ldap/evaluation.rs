//! Evaluates a query on a connection to the directory.

use foldhash::HashSet;
use ldap3::{Scope, ldap_escape};

use super::connections::{DirectoryEntry, LdapConnection, NO_ATTRIBUTES};
use super::query::{LdapQuery, QueryOperand};
use super::variables::LdapVariables;
use crate::catalog::Pattern;

const ANY_ENTRY: &str = "(objectClass=*)";

pub struct QueryEvaluator<'a> {
    pub connection: &'a mut LdapConnection,
    pub variables: &'a LdapVariables,
    pub user_dn: &'a str,
    /// Where nested groups are searched for.
    pub group_base: Option<&'a str>,
}

impl QueryEvaluator<'_> {
    pub async fn holds(&mut self, query: &LdapQuery) -> Result<bool, String> {
        Ok(self.evaluate(query).await? == Some(true))
    }

    /// `None` if the query names a group that does not exist, or no branch of a `for` applies. That is not true, and
    /// `not` does not make it true either, so a misspelt group opens nothing.
    async fn evaluate(&mut self, query: &LdapQuery) -> Result<Option<bool>, String> {
        Ok(match query {
            LdapQuery::Constant(value) => Some(*value),
            LdapQuery::Exists { dn } => {
                Some(self.read(dn, ANY_ENTRY, NO_ATTRIBUTES).await?.is_some_and(|found| !found.is_empty()))
            }
            LdapQuery::InGroup { dn, attribute } => {
                let filter = equality_filter(attribute, self.user_dn);
                self.read(dn, &filter, NO_ATTRIBUTES).await?.map(|found| !found.is_empty())
            }
            LdapQuery::InGroupNested { dn, attribute, scope } => match self.read(dn, ANY_ENTRY, NO_ATTRIBUTES).await? {
                Some(groups) if !groups.is_empty() => Some(self.reaches(&groups[0].dn, attribute, *scope).await?),
                _ => None,
            },
            LdapQuery::For(branches) => {
                match branches.iter().find(|branch| self.variables.get(&branch.variable) == Some(&branch.value)) {
                    Some(branch) => Box::pin(self.evaluate(&branch.query)).await?,
                    None => None,
                }
            }
            LdapQuery::Not(query) => Box::pin(self.evaluate(query)).await?.map(|value| !value),
            LdapQuery::And(queries) => self.first_that_is(false, queries).await?,
            LdapQuery::Or(queries) => self.first_that_is(true, queries).await?,
            LdapQuery::Equals(left, right) => {
                let left = self.values(left, LdapVariables::fill).await?;
                Some(self.values(right, LdapVariables::fill).await?.iter().any(|value| left.contains(value)))
            }
            LdapQuery::Match(text, regex) => {
                let texts = self.values(text, LdapVariables::fill).await?;
                let mut matches = false;
                for regex in self.values(regex, LdapVariables::fill_regex).await? {
                    let pattern = Pattern::new(&regex).map_err(|refusal| refusal.to_string())?;
                    matches |= texts.iter().any(|text| pattern.matches(text));
                }
                Some(matches)
            }
        })
    }

    /// `decisive` if any query has that value. Otherwise its opposite, unless some query has no value.
    async fn first_that_is(&mut self, decisive: bool, queries: &[LdapQuery]) -> Result<Option<bool>, String> {
        let mut result = Some(!decisive);
        for query in queries {
            match Box::pin(self.evaluate(query)).await? {
                Some(value) if value == decisive => return Ok(Some(decisive)),
                Some(_) => {}
                None => result = None,
            }
        }
        Ok(result)
    }

    async fn read(&mut self, dn: &str, filter: &str, attribute: &str) -> Result<Option<Vec<DirectoryEntry>>, String> {
        self.connection.search(&self.variables.fill_dn(dn), Scope::Base, filter, attribute).await
    }

    async fn values(
        &mut self,
        operand: &QueryOperand,
        fill: fn(&LdapVariables, &str) -> String,
    ) -> Result<Vec<String>, String> {
        Ok(match operand {
            QueryOperand::Text(pattern) => vec![fill(self.variables, pattern)],
            QueryOperand::Attribute { dn, name } => {
                self.read(dn, ANY_ENTRY, name).await?.into_iter().flatten().flat_map(|entry| entry.values).collect()
            }
        })
    }

    /// Whether the user is in the group, directly or through other groups. Each group is searched from only once.
    async fn reaches(&mut self, group_dn: &str, attribute: &str, scope: Scope) -> Result<bool, String> {
        let base = self.group_base.ok_or("in_group_nested needs auth_ldap.group_lookup_base")?;
        let mut members = vec![self.user_dn.to_string()];
        let mut seen = HashSet::default();
        while let Some(member) = members.pop() {
            let filter = equality_filter(attribute, &member);
            let groups = self.connection.search(base, scope, &filter, NO_ATTRIBUTES).await?;
            for group in groups.ok_or("the base for looking up groups does not exist")? {
                if group.dn.eq_ignore_ascii_case(group_dn) {
                    return Ok(true);
                }
                if seen.insert(group.dn.clone()) {
                    members.push(group.dn);
                }
            }
        }
        Ok(false)
    }
}

pub fn equality_filter(attribute: &str, value: &str) -> String {
    format!("({attribute}={})", ldap_escape(value))
}
