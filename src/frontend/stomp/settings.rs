//! The `stomp.*` settings that apply to a connection once it is accepted. The defaults are RabbitMQ's.

use crate::auth::AnonymousLogin;
use crate::id::Name;
use crate::limits;

#[derive(Clone, Debug)]
pub struct StompSettings {
    /// The vhost for a CONNECT without `host`.
    pub default_vhost: Name,
    /// The exchange behind the `/topic/` destinations.
    pub topic_exchange: Name,
    /// The credentials that stand in for a missing `login` or `passcode`.
    pub default_login: AnonymousLogin,
    /// Whether `default_login` is used whatever CONNECT or a certificate says. With `web_stomp.use_http_auth`, each
    /// connection has settings of its own, whose `default_login` is from the request for the upgrade.
    pub forces_default_login: bool,
    /// Whether a CONNECT without `login` logs in as the user whom the client's verified certificate names.
    pub logs_in_by_certificate: bool,
    /// Whether any first frame logs the client in, as a CONNECT without headers would.
    pub connects_implicitly: bool,
    /// The time that a client has to log in.
    pub login_millis: u64,
    /// Whether a NACK without the header `requeue` requeues.
    pub nack_requeues: bool,
    /// Whether CONNECTED leaves out the header `server`.
    pub hides_server_info: bool,
    pub max_frame_bytes: usize,
}

impl Default for StompSettings {
    fn default() -> Self {
        Self {
            default_vhost: "/".into(),
            topic_exchange: "amq.topic".into(),
            default_login: AnonymousLogin::default(),
            forces_default_login: false,
            logs_in_by_certificate: false,
            connects_implicitly: false,
            login_millis: limits::HANDSHAKE_MILLIS,
            nack_requeues: true,
            hides_server_info: false,
            max_frame_bytes: 4 << 20,
        }
    }
}
