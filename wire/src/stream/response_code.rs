//! The codes with which a peer answers a request, refuses a message or closes the connection.

use std::fmt;

use super::Field;
use crate::codec::{DecodeError, Reader, Writer};

macro_rules! response_codes {
    ($($number:literal $variant:ident $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ResponseCode {
            $($variant,)*
            /// A number that the protocol does not define. Some clients close with 0.
            Other(u16),
        }

        impl ResponseCode {
            pub fn from_number(number: u16) -> Self {
                match number {
                    $($number => Self::$variant,)*
                    other => Self::Other(other),
                }
            }

            pub fn number(self) -> u16 {
                match self {
                    $(Self::$variant => $number,)*
                    Self::Other(number) => number,
                }
            }
        }

        impl fmt::Display for ResponseCode {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant => f.write_str($text),)*
                    Self::Other(number) => write!(f, "code {number}"),
                }
            }
        }
    };
}

response_codes! {
    1 Ok "ok",
    2 StreamDoesNotExist "stream does not exist",
    3 SubscriptionIdAlreadyExists "subscription id already exists",
    4 SubscriptionIdDoesNotExist "subscription id does not exist",
    5 StreamAlreadyExists "stream already exists",
    6 StreamNotAvailable "stream not available",
    7 SaslMechanismNotSupported "SASL mechanism not supported",
    8 AuthenticationFailure "authentication failure",
    9 SaslError "SASL error",
    10 SaslChallenge "SASL challenge",
    11 AuthenticationFailureLoopback "the user may only connect from localhost",
    12 VirtualHostAccessFailure "virtual host access failure",
    13 UnknownFrame "unknown frame",
    14 FrameTooLarge "frame too large",
    15 InternalError "internal error",
    16 AccessRefused "access refused",
    17 PreconditionFailed "precondition failed",
    18 PublisherDoesNotExist "publisher does not exist",
    19 NoOffset "no offset",
    20 SaslCannotChangeMechanism "the SASL mechanism cannot be changed",
    21 SaslCannotChangeUsername "the user name cannot be changed",
}

impl Field<'_> for ResponseCode {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.u16().map(Self::from_number)
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.u16(self.number());
    }
}
