//! The `${variables}` of LDAP patterns. A value stays text: it never adds a part to a DN, or syntax to an expression.

use std::borrow::Cow;

use ldap3::dn_escape;

use crate::auth::AccessCheck;

#[derive(Clone)]
pub struct LdapVariables(Vec<(&'static str, String)>);

impl LdapVariables {
    /// A name of the form `DOMAIN\user` also sets `ad_domain` and `ad_user`.
    pub fn of_user(name: &str) -> Self {
        let mut variables = vec![("username", name.into())];
        if let Some((domain, user)) = name.split_once('\\').filter(|(_, user)| !user.contains('\\')) {
            variables.extend([("ad_domain", domain.into()), ("ad_user", user.into())]);
        }
        Self(variables)
    }

    pub fn set(&mut self, name: &'static str, value: &str) {
        self.0.push((name, value.into()));
    }

    pub fn with_check(mut self, check: &AccessCheck) -> Self {
        match check {
            AccessCheck::Vhost { vhost, .. } => self.set("vhost", vhost),
            AccessCheck::Resource { vhost, right, kind, name, .. } => {
                self.set_resource(vhost, kind, name, right.name())
            }
            AccessCheck::Topic { vhost, right, exchange, routing_key, .. } => {
                self.set_resource(vhost, "topic", exchange, right.name());
                self.set("routing_key", routing_key);
                self.set("variable_map.vhost", vhost);
                self.set("variable_map.username", &self.fill("${username}"));
            }
        }
        if let Some((name, client_id)) = check.client_id_variable() {
            self.set(name, client_id);
        }
        self
    }

    fn set_resource(&mut self, vhost: &str, kind: &str, name: &str, permission: &str) {
        for (variable, value) in [("vhost", vhost), ("resource", kind), ("name", name), ("permission", permission)] {
            self.set(variable, value);
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_str())
    }

    pub fn fill(&self, pattern: &str) -> String {
        self.fill_with(pattern, |_, value| value.into())
    }

    /// A pattern that is just `${username}` lets users type their whole DN, or a name for Active Directory.
    pub fn fill_dn(&self, pattern: &str) -> String {
        let is_whole_dn = |name: &str| name == "user_dn" || pattern == "${username}";
        self.fill_with(pattern, |name, value| if is_whole_dn(name) { value.into() } else { dn_escape(value) })
    }

    pub fn fill_regex(&self, pattern: &str) -> String {
        self.fill_with(pattern, |_, value| fancy_regex::escape(value))
    }

    /// As in RabbitMQ, an unknown variable stays as it is written.
    fn fill_with<'a>(&'a self, pattern: &str, escape: impl Fn(&str, &'a str) -> Cow<'a, str>) -> String {
        let mut parts = pattern.split("${");
        let mut filled = String::from(parts.next().unwrap_or_default());
        for part in parts {
            match part.split_once('}').and_then(|(name, after)| Some((escape(name, self.get(name)?), after))) {
                Some((value, after)) => filled.extend([&*value, after]),
                None => filled.extend(["${", part]),
            }
        }
        filled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_escaped_for_its_place_and_is_not_filled_again() {
        let mut variables = LdapVariables::of_user("a,ou=${vhost}.*");
        variables.set("vhost", "shop");
        assert_eq!(variables.fill_dn("cn=${username},ou=${vhost}"), r"cn=a\2cou\3d${vhost}.*,ou=shop");
        assert_eq!(variables.fill_regex("^${username}"), r"^a,ou=\$\{vhost\}\.\*");
        assert_eq!(LdapVariables::of_user(r"CORP\ada").fill_dn("${ad_user}@${ad_domain}${x}"), "ada@CORP${x}");
    }
}
