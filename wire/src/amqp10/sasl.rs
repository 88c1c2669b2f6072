//! The frames of the SASL layer, which comes before a connection opens.

use super::composite::{composites, frame_bodies};
use super::{Symbol, Value};

frame_bodies!(SaslFrame {
    Mechanisms(SaslMechanisms<'a>),
    Init(SaslInit<'a>),
    Challenge(SaslChallenge<'a>),
    Response(SaslResponse<'a>),
    Outcome(SaslOutcome<'a>),
});

composites! {
    SaslMechanisms<'a> = 0x40 {
        mechanisms: Value<'a>,
    }
    SaslInit<'a> = 0x41 {
        mechanism: Symbol<'a>,
        initial_response: Option<&'a [u8]>,
        hostname: Option<&'a str>,
    }
    SaslChallenge<'a> = 0x42 {
        challenge: &'a [u8],
    }
    SaslResponse<'a> = 0x43 {
        response: &'a [u8],
    }
    SaslOutcome<'a> = 0x44 {
        code: u8,
        additional_data: Option<&'a [u8]>,
    }
}

impl SaslOutcome<'_> {
    pub const OK: Self = Self { code: 0, additional_data: None };
    pub const WRONG_CREDENTIALS: Self = Self { code: 1, additional_data: None };
}
