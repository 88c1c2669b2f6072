//! The codes with which a broker closes a channel or a connection, or returns a message.

macro_rules! reply_codes {
    ($($code:literal $variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ReplyCode {
            $($variant = $code,)*
        }

        impl ReplyCode {
            pub fn from_number(number: u16) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|code| *code as u16 == number)
            }

            /// The word that RabbitMQ's reply texts start with.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

reply_codes! {
    312 NoRoute "NO_ROUTE",
    320 ConnectionForced "CONNECTION_FORCED",
    403 AccessRefused "ACCESS_REFUSED",
    404 NotFound "NOT_FOUND",
    405 ResourceLocked "RESOURCE_LOCKED",
    406 PreconditionFailed "PRECONDITION_FAILED",
    501 FrameError "FRAME_ERROR",
    502 SyntaxError "SYNTAX_ERROR",
    503 CommandInvalid "COMMAND_INVALID",
    504 ChannelError "CHANNEL_ERROR",
    505 UnexpectedFrame "UNEXPECTED_FRAME",
    506 ResourceError "RESOURCE_ERROR",
    530 NotAllowed "NOT_ALLOWED",
    540 NotImplemented "NOT_IMPLEMENTED",
    541 InternalError "INTERNAL_ERROR",
}

impl ReplyCode {
    /// Whether the error ends the connection, and not just its channel.
    pub fn closes_connection(self) -> bool {
        self == Self::ConnectionForced || self as u16 >= 500
    }
}
