//! Why a connection ends, and the reason codes for the core's refusals.

use wire::mqtt::{PacketError, ReasonCode};

use crate::refusal::{Refusal, RefusalKind};

pub type Result<T = ()> = std::result::Result<T, Box<MqttEnding>>;

#[derive(Debug)]
pub enum MqttEnding {
    /// The client has sent DISCONNECT.
    Requested { keeps_will: bool },
    /// The client is told the code and the reason, as far as its version of MQTT has a way.
    Refused(ReasonCode, Box<str>),
    /// The client is told nothing.
    Silent(Box<str>),
}

impl MqttEnding {
    #[cold]
    pub fn refused(code: ReasonCode, reason: impl Into<Box<str>>) -> Box<Self> {
        Self::Refused(code, reason.into()).into()
    }

    #[cold]
    pub fn silent(reason: impl Into<Box<str>>) -> Box<Self> {
        Self::Silent(reason.into()).into()
    }

    pub fn keeps_will(&self) -> bool {
        !matches!(self, Self::Requested { keeps_will: false })
    }
}

impl From<Refusal> for Box<MqttEnding> {
    fn from(refusal: Refusal) -> Self {
        MqttEnding::refused(code_of(&refusal), refusal.reason)
    }
}

impl From<PacketError> for Box<MqttEnding> {
    #[cold]
    fn from(error: PacketError) -> Self {
        MqttEnding::refused(error.reason_code(), error.to_string())
    }
}

/// A code that every kind of answer may have.
pub fn code_of(refusal: &Refusal) -> ReasonCode {
    match refusal.kind {
        RefusalKind::NotPermitted | RefusalKind::NotAllowed | RefusalKind::AccessRefused => ReasonCode::NotAuthorized,
        RefusalKind::OverLimit | RefusalKind::OverQuota => ReasonCode::QuotaExceeded,
        _ => ReasonCode::ImplementationSpecificError,
    }
}

pub fn taken_over() -> Box<MqttEnding> {
    MqttEnding::refused(ReasonCode::SessionTakenOver, "another connection has taken the session over")
}
