//! What a CONNECT asks for, and who its client is.

use std::sync::Arc;

use serde_json::Value as Json;
use wire::mqtt::{Connect, Property, Qos, ReasonCode, Version};
use wire::value::{TableBuf, Value};

use super::MqttSettings;
use super::ending::{MqttEnding, Result};
use super::resources::{MqttResources, check_topic};
use crate::auth::{Credentials, LoginPolicy, LoginProtocol, Origin};
use crate::catalog::Catalog;
use crate::catalog::mqtt::{RetainedMessage, Will};
use crate::client::ClientContext;
use crate::id::Name;
use crate::limits;
use crate::message::mqtt::{Envelope, ExactlyOnceId, PublishedMessage};

/// RabbitMQ's global parameters that choose a vhost by the port, and by the user whom a certificate names.
const VHOSTS_BY_PORT: &str = "mqtt_port_to_vhost_mapping";
const VHOSTS_BY_CERTIFICATE: &str = "mqtt_default_vhosts";

/// What is still needed of a CONNECT once its credentials have been read.
#[derive(Debug)]
pub struct ConnectRequest {
    pub vhost: Name,
    pub claimed_user: String,
    pub has_assigned_id: bool,
    pub is_clean_start: bool,
    pub keep_alive_seconds: u16,
    pub expiry_seconds: u32,
    /// Whether the client has asked for a longer expiry.
    pub is_expiry_shortened: bool,
    /// The most messages that the client may have unacknowledged.
    pub window: u16,
    pub will: Option<Will>,
    pub user_properties: Option<Arc<TableBuf>>,
}

impl ConnectRequest {
    /// Gives the client its identifier, and returns the request with the credentials to check.
    pub fn read<'a, 'b: 'a>(
        connect: &Connect<'a>,
        connection: &mut MqttResources,
        core: &mut ClientContext<'b>,
    ) -> Result<(Self, Credentials<'a>)> {
        let settings = connection.settings().clone();
        let (mut expiry_seconds, mut window, mut user_properties) = (0, settings.prefetch, TableBuf::default());
        if connect.version != Version::V5 && !connect.clean_start {
            expiry_seconds = u32::MAX;
        }
        for property in connect.properties.iter() {
            match property {
                Property::SessionExpiryInterval(seconds) => expiry_seconds = seconds,
                Property::ReceiveMaximum(count) => window = window.min(count),
                Property::User(name, value) if name.len() <= limits::NAME_BYTES => {
                    user_properties.push(name, Value::text(value));
                }
                Property::AuthenticationMethod(_) => {
                    return Err(MqttEnding::refused(ReasonCode::BadAuthenticationMethod, "no such method is known"));
                }
                _ => {}
            }
        }
        let client_id = choose_client_id(connect, connection.client.origin(), core)?;
        connection.client.set_client_id(client_id);
        let origin = connection.client.origin();
        let credentials = read_credentials(connect, origin, &settings, &core.settings.login)?;
        let (vhost, credentials) = choose_vhost(credentials, origin, &settings, core.catalog);
        let request = Self {
            will: connect.will.map(|will| read_will(&will, &vhost, connection, core)).transpose()?,
            vhost,
            claimed_user: credentials.claimed_user(origin),
            has_assigned_id: connect.client_id.is_empty(),
            is_clean_start: connect.clean_start,
            keep_alive_seconds: connect.keep_alive,
            expiry_seconds: expiry_seconds.min(settings.max_session_expiry_seconds),
            is_expiry_shortened: expiry_seconds > settings.max_session_expiry_seconds,
            window,
            user_properties: (!user_properties.as_table().is_empty()).then(|| user_properties.into()),
        };
        Ok((request, credentials))
    }
}

fn choose_client_id(connect: &Connect<'_>, origin: &Origin, core: &mut ClientContext<'_>) -> Result<Name> {
    let invalid = |reason| Err(MqttEnding::refused(ReasonCode::ClientIdentifierNotValid, reason));
    match connect.client_id {
        given if origin.certified_client_id().is_some_and(|certified| certified.as_str() != given) => {
            invalid("the client identifier is not the one in the certificate")
        }
        "" if !connect.clean_start && connect.version != Version::V5 => {
            invalid("a session that is not clean needs a client identifier")
        }
        "" => Ok(core.names.generate("")),
        given => Ok(given.into()),
    }
}

fn read_credentials<'a>(
    connect: &Connect<'a>,
    origin: &Origin,
    settings: &MqttSettings,
    policy: &'a LoginPolicy,
) -> Result<Credentials<'a>> {
    let credentials = match (connect.user_name, connect.password) {
        (Some(user), Some(password @ [_, ..])) => Some(Credentials::Password { user: user.as_bytes(), password }),
        (None, None) if settings.logs_in_by_certificate && origin.certified_user().is_some() => {
            Some(Credentials::Certificate)
        }
        (None, None) if settings.allows_anonymous => policy.anonymous.credentials(),
        _ => None,
    };
    credentials.ok_or_else(|| {
        policy.attempts.record(LoginProtocol::Mqtt, &Err::<(), ()>(()));
        MqttEnding::refused(ReasonCode::BadUserNameOrPassword, "a user name and a password are needed")
    })
}

/// Chooses as RabbitMQ does, and takes the vhost off a user name that is used for it.
fn choose_vhost<'a>(
    credentials: Credentials<'a>,
    origin: &Origin,
    settings: &MqttSettings,
    catalog: &Catalog,
) -> (Name, Credentials<'a>) {
    let mapped = |parameter, key: &str| catalog.parameter(parameter)?.value.get(key).and_then(Json::as_str);
    let by_port = || mapped(VHOSTS_BY_PORT, &origin.local.port().to_string()).map(Name::from);
    if let Some(certified) = origin.certified_user()
        && let Some(vhost) = mapped(VHOSTS_BY_CERTIFICATE, certified).map(Name::from).or_else(by_port)
    {
        return (vhost, credentials);
    }
    if let Credentials::Password { user, password } = credentials
        && let Some((vhost, user)) = str::from_utf8(user).ok().and_then(|name| name.rsplit_once(':'))
        && !settings.ignores_colons_in_username
    {
        return (vhost.into(), Credentials::Password { user: user.as_bytes(), password });
    }
    (by_port().unwrap_or_else(|| settings.vhost.clone()), credentials)
}

fn read_will(
    will: &wire::mqtt::Will<'_>,
    vhost: &Name,
    connection: &MqttResources,
    core: &mut ClientContext<'_>,
) -> Result<Will> {
    check_topic(will.topic)?;
    core.settings.check_body_size(will.payload.len() as u64)?;
    let settings = connection.settings();
    let id = (will.qos == Qos::ExactlyOnce).then(|| ExactlyOnceId { publisher: core.names.random(), sequence: 0 });
    let published = PublishedMessage {
        topic: &connection.take_topic(will.topic),
        payload: will.payload,
        qos: will.qos,
        properties: will.properties,
        envelope: Envelope { retain: will.retain, exactly_once: id, ..Envelope::default() },
        client_id: settings.annotates_client_id.then(|| connection.client_id().as_str()),
    };
    let message = published.to_message(settings.exchange.as_bytes(), core.wall_time())?;
    let delay_seconds = will.properties.iter().find_map(|property| match property {
        Property::WillDelayInterval(seconds) => Some(seconds),
        _ => None,
    });
    Ok(Will {
        message: RetainedMessage::new(vhost.clone(), &message).into(),
        is_retained: will.retain && settings.retains_messages,
        delay_seconds: delay_seconds.unwrap_or(0),
    })
}
