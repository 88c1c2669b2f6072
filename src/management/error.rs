//! Why a request fails, and the one place where that becomes a status.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::id::Name;
use crate::refusal::{Refusal, RefusalKind};

pub type Result<T> = std::result::Result<T, ApiError>;

/// Why a request to the API fails. The text becomes the `reason` of the response.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    BadPage(String),
    #[error("{0}")]
    PageOutOfRange(String),
    #[error("Not_Authorized")]
    NotLoggedIn,
    #[error("{0}")]
    NotAuthorised(String),
    #[error("a browser sent this request from another site")]
    CrossSite,
    /// The object that the path names does not exist.
    #[error("Not Found")]
    NotFound,
    /// Another object that the request depends on does not exist.
    #[error("{0}")]
    Missing(String),
    #[error("vhost '{0}' is protected from deletion")]
    Protected(Name),
    #[error("Broker settings disallow {0}.")]
    TurnedOff(&'static str),
    #[error("the body is larger than {0} bytes")]
    TooLarge(usize),
    #[error("{0}")]
    Unavailable(String),
}

impl ApiError {
    pub(super) fn bad(reason: impl Into<String>) -> Self {
        Self::BadRequest(reason.into())
    }

    pub(super) fn stopping() -> Self {
        Self::Unavailable("the broker is stopping".into())
    }
}

impl From<Refusal> for ApiError {
    fn from(Refusal { kind, reason }: Refusal) -> Self {
        use RefusalKind::*;
        match kind {
            AccessRefused | NotPermitted => Self::NotAuthorised(reason.into()),
            NotFound => Self::Missing(reason.into()),
            Unavailable | Disconnected | Internal => Self::Unavailable(reason.into()),
            Locked | Inequivalent | Invalid | Conflict | OverLimit | OverQuota | NotAllowed | Unsupported
            | Malformed => Self::BadRequest(reason.into()),
        }
    }
}

impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl IntoResponse for ApiError {
    /// Clients match on these exact words, including RabbitMQ's two spellings of "authorised".
    fn into_response(self) -> Response {
        let (status, error) = match self {
            Self::BadRequest(_) => (StatusCode::BAD_REQUEST, "bad_request"),
            Self::BadPage(_) => (StatusCode::BAD_REQUEST, "invalid_pagination_parameters"),
            Self::PageOutOfRange(_) => (StatusCode::BAD_REQUEST, "page_out_of_range"),
            Self::NotLoggedIn => (StatusCode::UNAUTHORIZED, "not_authorized"),
            Self::NotAuthorised(_) => (StatusCode::UNAUTHORIZED, "not_authorised"),
            Self::CrossSite => (StatusCode::FORBIDDEN, "forbidden"),
            Self::NotFound => (StatusCode::NOT_FOUND, "Object Not Found"),
            Self::Missing(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::Protected(_) => (StatusCode::PRECONDITION_FAILED, "precondition_failed"),
            Self::TurnedOff(_) => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "bad_request"),
            Self::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "service_unavailable"),
        };
        (status, Json(json!({ "error": error, "reason": self.to_string() }))).into_response()
    }
}
