//! The keys under `credential_validator`, which together give the rules for new passwords.

use crate::catalog::Pattern;
use crate::management::PasswordRules;

/// The length that RabbitMQ's validator asks for unless it is given one.
const DEFAULT_MIN_BYTES: usize = 5;

#[derive(Clone, Copy, Debug)]
pub(super) enum Backend {
    AcceptEverything,
    MinLength,
    Regexp,
}

#[derive(Debug, Default)]
pub(super) struct Validator {
    pub backend: Option<Backend>,
    pub min_bytes: Option<usize>,
    pub pattern: Option<Pattern>,
}

impl Validator {
    pub const BACKENDS: &[(&str, Backend)] = &[
        ("rabbit_credential_validator_accept_everything", Backend::AcceptEverything),
        ("rabbit_credential_validator_min_password_length", Backend::MinLength),
        ("rabbit_credential_validator_password_regexp", Backend::Regexp),
    ];

    /// If no back end is named, every rule that is given holds.
    pub fn rules(&self) -> Result<PasswordRules, &'static str> {
        let (min_bytes, pattern) = match (self.backend, self.pattern.clone()) {
            (None, pattern) => (self.min_bytes, pattern),
            (Some(Backend::AcceptEverything), _) => (None, None),
            (Some(Backend::MinLength), _) => (self.min_bytes.or(Some(DEFAULT_MIN_BYTES)), None),
            (Some(Backend::Regexp), None) => {
                return Err("credential_validator.validation_backend needs credential_validator.regexp");
            }
            (Some(Backend::Regexp), pattern) => (None, pattern),
        };
        Ok(PasswordRules { min_bytes, pattern })
    }
}
