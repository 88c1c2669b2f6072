//! The reason codes of MQTT 5.0, and the return codes that stand for them in older versions.

use std::fmt;

use super::{PacketError, PacketKind, Qos};

macro_rules! reason_codes {
    ($($number:literal $variant:ident $text:literal [$($kind:ident)*],)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum ReasonCode {
            /// Also stands for a normal disconnection and for a grant of QoS 0.
            #[default]
            Success = 0,
            $($variant = $number,)*
        }

        impl ReasonCode {
            pub fn from_number(number: u8) -> Option<Self> {
                match number {
                    0 => Some(Self::Success),
                    $($number => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// Whether MQTT 5.0 lets a packet of this kind carry the code.
            pub fn is_allowed_in(self, kind: PacketKind) -> bool {
                match self {
                    Self::Success => true,
                    $(Self::$variant => matches!(kind, $(PacketKind::$kind)|*),)*
                }
            }
        }

        impl fmt::Display for ReasonCode {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    Self::Success => "success",
                    $(Self::$variant => $text,)*
                })
            }
        }
    };
}

reason_codes! {
    0x01 GrantedQos1 "granted QoS 1" [SubAck],
    0x02 GrantedQos2 "granted QoS 2" [SubAck],
    0x04 DisconnectWithWill "disconnect with will message" [Disconnect],
    0x10 NoMatchingSubscribers "no matching subscribers" [PubAck PubRec],
    0x11 NoSubscriptionExisted "no subscription existed" [UnsubAck],
    0x18 ContinueAuthentication "continue authentication" [Auth],
    0x19 Reauthenticate "re-authenticate" [Auth],
    0x80 UnspecifiedError "unspecified error" [ConnAck PubAck PubRec SubAck UnsubAck Disconnect],
    0x81 MalformedPacket "malformed packet" [ConnAck Disconnect],
    0x82 ProtocolError "protocol error" [ConnAck Disconnect],
    0x83 ImplementationSpecificError "implementation specific error" [ConnAck PubAck PubRec SubAck UnsubAck Disconnect],
    0x84 UnsupportedProtocolVersion "unsupported protocol version" [ConnAck],
    0x85 ClientIdentifierNotValid "client identifier not valid" [ConnAck],
    0x86 BadUserNameOrPassword "bad user name or password" [ConnAck],
    0x87 NotAuthorized "not authorized" [ConnAck PubAck PubRec SubAck UnsubAck Disconnect],
    0x88 ServerUnavailable "server unavailable" [ConnAck],
    0x89 ServerBusy "server busy" [ConnAck Disconnect],
    0x8A Banned "banned" [ConnAck],
    0x8B ServerShuttingDown "server shutting down" [Disconnect],
    0x8C BadAuthenticationMethod "bad authentication method" [ConnAck Disconnect],
    0x8D KeepAliveTimeout "keep alive timeout" [Disconnect],
    0x8E SessionTakenOver "session taken over" [Disconnect],
    0x8F TopicFilterInvalid "topic filter invalid" [SubAck UnsubAck Disconnect],
    0x90 TopicNameInvalid "topic name invalid" [ConnAck PubAck PubRec Disconnect],
    0x91 PacketIdentifierInUse "packet identifier in use" [PubAck PubRec SubAck UnsubAck],
    0x92 PacketIdentifierNotFound "packet identifier not found" [PubRel PubComp],
    0x93 ReceiveMaximumExceeded "receive maximum exceeded" [Disconnect],
    0x94 TopicAliasInvalid "topic alias invalid" [Disconnect],
    0x95 PacketTooLarge "packet too large" [ConnAck Disconnect],
    0x96 MessageRateTooHigh "message rate too high" [Disconnect],
    0x97 QuotaExceeded "quota exceeded" [ConnAck PubAck PubRec SubAck Disconnect],
    0x98 AdministrativeAction "administrative action" [Disconnect],
    0x99 PayloadFormatInvalid "payload format invalid" [ConnAck PubAck PubRec Disconnect],
    0x9A RetainNotSupported "retain not supported" [ConnAck Disconnect],
    0x9B QosNotSupported "QoS not supported" [ConnAck Disconnect],
    0x9C UseAnotherServer "use another server" [ConnAck Disconnect],
    0x9D ServerMoved "server moved" [ConnAck Disconnect],
    0x9E SharedSubscriptionsNotSupported "shared subscriptions not supported" [SubAck Disconnect],
    0x9F ConnectionRateExceeded "connection rate exceeded" [ConnAck Disconnect],
    0xA0 MaximumConnectTime "maximum connect time" [Disconnect],
    0xA1 SubscriptionIdentifiersNotSupported "subscription identifiers not supported" [SubAck Disconnect],
    0xA2 WildcardSubscriptionsNotSupported "wildcard subscriptions not supported" [SubAck Disconnect],
}

/// What each return code of a CONNACK of MQTT 3.1 and 3.1.1 means.
const CONNACK_RETURN_CODES: [ReasonCode; 6] = [
    ReasonCode::Success,
    ReasonCode::UnsupportedProtocolVersion,
    ReasonCode::ClientIdentifierNotValid,
    ReasonCode::ServerUnavailable,
    ReasonCode::BadUserNameOrPassword,
    ReasonCode::NotAuthorized,
];

impl ReasonCode {
    #[inline]
    pub fn number(self) -> u8 {
        self as u8
    }

    #[inline]
    pub fn is_error(self) -> bool {
        self.number() >= 0x80
    }

    /// The code with which a SUBACK grants `qos`.
    pub fn granted(qos: Qos) -> Self {
        match qos {
            Qos::AtMostOnce => Self::Success,
            Qos::AtLeastOnce => Self::GrantedQos1,
            Qos::ExactlyOnce => Self::GrantedQos2,
        }
    }

    /// The nearest return code of a CONNACK of MQTT 3.1 and 3.1.1.
    pub fn connack_return_code(self) -> u8 {
        let nearest = match self {
            Self::Banned | Self::QuotaExceeded | Self::BadAuthenticationMethod => Self::NotAuthorized,
            known if CONNACK_RETURN_CODES.contains(&known) => known,
            _ => Self::ServerUnavailable,
        };
        CONNACK_RETURN_CODES.iter().take_while(|code| **code != nearest).count() as u8
    }

    /// The return code of a SUBACK of MQTT 3.1 and 3.1.1, which have only one for a failure.
    pub fn suback_return_code(self) -> u8 {
        self.number().min(Self::UnspecifiedError.number())
    }

    pub(super) fn from_connack_return_code(number: u8) -> Result<Self, PacketError> {
        let known = CONNACK_RETURN_CODES.get(usize::from(number));
        known.copied().ok_or(PacketError::BadReasonCode(PacketKind::ConnAck, number))
    }

    /// The code with this number, if a packet of this kind may carry it.
    pub(super) fn in_packet(kind: PacketKind, number: u8) -> Result<Self, PacketError> {
        let allowed = Self::from_number(number).filter(|code| code.is_allowed_in(kind));
        allowed.ok_or(PacketError::BadReasonCode(kind, number))
    }
}
