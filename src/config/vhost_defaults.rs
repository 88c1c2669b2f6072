//! The keys that give each new vhost its limits, operator policies and users.

use std::ops::RangeInclusive;

use super::Config;
use super::setting::{Setting, settings};
use super::sources::NO_SUCH_SETTING;
use super::value::{SettingError, SettingValue};
use crate::catalog::{ApplyTo, DefaultLimits, DefaultPolicy, DefaultUser, Password};
use crate::limits;

const ANY_COUNT: RangeInclusive<u64> = 0..=i64::MAX as u64;

pub const SETTINGS: &[Setting<Config>] = settings! { |config, it|
    "default_limits.vhosts.*.pattern" => vhost_limits(config, it)?.vhosts = Some(it.pattern()?);
    "default_limits.vhosts.*.max_connections" => vhost_limits(config, it)?.max_connections = Some(it.number(ANY_COUNT)?);
    "default_limits.vhosts.*.max_queues" => vhost_limits(config, it)?.max_queues = Some(it.number(ANY_COUNT)?);

    "default_policies.operator.*.vhost_pattern" => policy(config, it)?.vhosts = Some(it.pattern()?);
    "default_policies.operator.*.queue_pattern" => policy(config, it)?.queues = Some(it.pattern()?);
    "default_policies.operator.*.apply_to" => policy(config, it)?.apply_to = Some(it.choice(&ApplyTo::NAMES)?);
    "default_policies.operator.*.expires" => define(config, it, "expires", it.duration(1..=limits::EXPIRY_MILLIS)?)?;
    "default_policies.operator.*.message_ttl"
        => define(config, it, "message-ttl", it.duration(0..=limits::EXPIRY_MILLIS)?)?;
    "default_policies.operator.*.max_length" => define(config, it, "max-length", it.number(ANY_COUNT)?)?;
    "default_policies.operator.*.max_length_bytes" => define(config, it, "max-length-bytes", it.binary_size(ANY_COUNT)?)?;
    "default_policies.operator.*.max_in_memory_length"
        => define(config, it, "max-in-memory-length", it.number(ANY_COUNT)?)?;
    "default_policies.operator.*.max_in_memory_bytes"
        => define(config, it, "max-in-memory-bytes", it.binary_size(ANY_COUNT)?)?;
    "default_policies.operator.*.delivery_limit" => define(config, it, "delivery-limit", it.number(ANY_COUNT)?)?;
    "default_policies.operator.*.classic_queues.queue_version" => define(config, it, "queue-version", it.number(1..=2)?)?;
    "default_policies.operator.*.classic_queues.ha_mode" | "default_policies.operator.*.classic_queues.ha_params"
        | "default_policies.operator.*.classic_queues.ha_sync_mode" => {
        policy(config, it)?.asks_for_mirroring = true;
        Err(SettingError::Unused("queues are not mirrored; use quorum queues instead"))?
    };

    "default_users.*.vhost_pattern" => user(config, it)?.vhosts = Some(it.pattern()?);
    "default_users.*.password" => config.default_passwords.push((it.id()?, it.sourced(it.password()?)));
    "default_users.*.tags" => user(config, it)?.tags = it.names()?;
    "default_users.*.configure" => user(config, it)?.configure = Some(it.pattern()?);
    "default_users.*.write" => user(config, it)?.write = Some(it.pattern()?);
    "default_users.*.read" => user(config, it)?.read = Some(it.pattern()?);
    // A misspelt key would leave a user with more permissions than were meant.
    "default_users.**" => it.only(&[], NO_SUCH_SETTING)?;
};

/// Checks the default policies, and checks and hashes the default users' passwords, once all settings have been read.
pub fn complete(config: &mut Config) -> Result<(), String> {
    let policies = &mut config.vhost_defaults.operator_policies;
    policies.retain(|_, policy| !(policy.asks_for_mirroring && policy.definition.is_empty()));
    if let Some((name, _)) = policies.iter().find(|(_, policy)| policy.definition.is_empty()) {
        return Err(format!("default_policies.operator.{name} sets no limit"));
    }
    for (name, password) in config.default_passwords.drain(..) {
        if let Some(rule) = config.restrictions.passwords.broken_by(&password.value) {
            return Err(password.error_at_source(rule));
        }
        let salt = getrandom::u32().map_err(|error| format!("cannot make a salt: {error}"))?;
        config.vhost_defaults.users.entry(name).or_default().password =
            Password::new(password.value.as_bytes(), salt.to_ne_bytes(), config.hashing);
    }
    Ok(())
}

fn vhost_limits<'a>(config: &'a mut Config, it: &SettingValue<'_>) -> Result<&'a mut DefaultLimits, SettingError> {
    Ok(config.vhost_defaults.limits.entry(it.id()?).or_default())
}

fn policy<'a>(config: &'a mut Config, it: &SettingValue<'_>) -> Result<&'a mut DefaultPolicy, SettingError> {
    Ok(config.vhost_defaults.operator_policies.entry(it.id()?).or_default())
}

fn user<'a>(config: &'a mut Config, it: &SettingValue<'_>) -> Result<&'a mut DefaultUser, SettingError> {
    Ok(config.vhost_defaults.users.entry(it.id()?).or_default())
}

/// Adds a key to the definition of a default policy.
fn define(config: &mut Config, it: &SettingValue<'_>, key: &'static str, number: u64) -> Result<(), SettingError> {
    policy(config, it)?.definition.insert(key, number as i64);
    Ok(())
}
