//! The keys under `credential_validator`, which together give the rules for new passwords.

use crate::catalog::Pattern;
use crate::management::PasswordRules;

/// The length that RabbitMQ's validator asks for unless it is given one.
const DEFAULT_MIN_BYTES: usize = 5;

/// The credential validators that RabbitMQ ships.
#[derive(Clone, Copy, Debug)]
pub(super) enum ValidatorBackend {
    AcceptEverything,
    MinLength,
    Regexp,
}

/// The `credential_validator` keys as they were given.
#[derive(Debug, Default)]
pub(super) struct CredentialValidator {
    pub backend: Option<ValidatorBackend>,
    pub min_bytes: Option<usize>,
    pub pattern: Option<Pattern>,
}

impl CredentialValidator {
    pub const BACKENDS: &[(&str, ValidatorBackend)] = &[
        ("rabbit_credential_validator_accept_everything", ValidatorBackend::AcceptEverything),
        ("rabbit_credential_validator_min_password_length", ValidatorBackend::MinLength),
        ("rabbit_credential_validator_password_regexp", ValidatorBackend::Regexp),
    ];

    /// The rules for passwords. If no back end is named, every rule that is given applies.
    pub fn rules(&self) -> Result<PasswordRules, &'static str> {
        let (min_bytes, pattern) = match (self.backend, self.pattern.clone()) {
            (None, pattern) => (self.min_bytes, pattern),
            (Some(ValidatorBackend::AcceptEverything), _) => (None, None),
            (Some(ValidatorBackend::MinLength), _) => (self.min_bytes.or(Some(DEFAULT_MIN_BYTES)), None),
            (Some(ValidatorBackend::Regexp), None) => {
                return Err("credential_validator.validation_backend needs credential_validator.regexp");
            }
            (Some(ValidatorBackend::Regexp), pattern) => (None, pattern),
        };
        Ok(PasswordRules { min_bytes, pattern })
    }
}
