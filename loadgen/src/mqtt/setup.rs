//! The blocking phase of a connection: CONNECT and SUBSCRIBE.

use wire::client::mqtt::{BlockingClient, ClientError};
use wire::mqtt::{Connect, Packet, PacketError, Properties, Property, ReasonCode, Version};

use super::flags::{subscription_qos, version};
use crate::connector::{ClientId, Connector};
use crate::stream::Stream;
use crate::{Broker, Error, Node, Workload};

const DEFAULT_KEEP_ALIVE_S: u16 = 60;
/// How long a broker keeps a lasting session that a run could not end.
const SESSION_EXPIRY_S: u32 = 3600;

/// What a CONNACK has settled.
#[derive(Clone, Copy)]
pub struct MqttConnection {
    pub is_session_present: bool,
    pub keep_alive_s: u16,
    /// How many unanswered messages the broker takes.
    pub receive_maximum: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SessionKind {
    Clean,
    Lasting,
}

/// MQTT 3.1 allows 23 bytes, and a broker need not take any but letters and digits.
fn client_id(connector: &Connector, id: ClientId) -> String {
    match id {
        ClientId::Producer(index) => format!("loadgen{:08x}p{index}", connector.run_id),
        ClientId::Consumer(index) => format!("loadgen{:08x}c{index}", connector.run_id),
    }
}

fn log_in(
    node: &Node,
    workload: &Workload,
    client_id: &str,
    session: SessionKind,
) -> Result<(BlockingClient<Stream>, MqttConnection), Error> {
    let mut client = BlockingClient::new(node.connect(workload.stall_timeout)?, version(workload));
    let user_name = if node.vhost == "/" { node.user.clone() } else { format!("{}:{}", node.vhost, node.user) };
    let has_password = !node.logs_in_by_certificate();
    let keep_alive_s = workload.heartbeat_s.unwrap_or(DEFAULT_KEEP_ALIVE_S);
    let expiry = (session == SessionKind::Lasting).then_some(Property::SessionExpiryInterval(SESSION_EXPIRY_S));
    let window = (workload.prefetch > 0).then_some(Property::ReceiveMaximum(workload.prefetch));
    let reply = client.connect(Connect {
        clean_start: session == SessionKind::Clean,
        keep_alive: keep_alive_s,
        user_name: has_password.then_some(&user_name),
        password: has_password.then_some(node.password.as_bytes()),
        properties: Properties::write(&mut Vec::new(), [expiry, window].into_iter().flatten()),
        ..Connect::new(version(workload), client_id)
    })?;
    let Packet::ConnAck(ack) = reply.packet() else { unreachable!("`connect` returns a CONNACK") };
    // MQTT 3.1 does not tell whether the session is still there.
    let is_session_present = ack.session_present || client.version() == Version::V31 && session == SessionKind::Lasting;
    let mut connection = MqttConnection { is_session_present, keep_alive_s, receive_maximum: u16::MAX };
    for property in ack.properties.iter() {
        match property {
            Property::ServerKeepAlive(seconds) => connection.keep_alive_s = seconds,
            Property::ReceiveMaximum(count) => connection.receive_maximum = count,
            _ => {}
        }
    }
    Ok((client, connection))
}

/// Connects a client, and subscribes a consumer. Only a consumer can have a lasting session, since nothing is published
/// again.
pub fn prepare(
    node: &Node,
    connector: &Connector,
    id: ClientId,
) -> Result<(BlockingClient<Stream>, MqttConnection), Error> {
    let Connector { workload, topology, .. } = connector;
    let is_lasting = workload.is_persistent() && matches!(id, ClientId::Consumer(_));
    let session = if is_lasting { SessionKind::Lasting } else { SessionKind::Clean };
    let (mut client, connection) = log_in(node, workload, &client_id(connector, id), session)?;
    if let ClientId::Consumer(index) = id {
        let qos = subscription_qos(workload);
        let topics = topology.queues[topology.queues_of(index)].iter();
        let reply = client.subscribe(topics.map(|topic| (topic.name.as_str(), qos.into())), Properties::NONE)?;
        let Packet::SubAck(ack) = reply.packet() else { unreachable!("`subscribe` returns a SUBACK") };
        if ack.reason_codes().any(ReasonCode::is_error) {
            return Err(ClientError::unexpected(&reply.packet()).into());
        } else if ack.reason_codes().any(|code| code != ReasonCode::granted(qos)) {
            return Err(Error::Unexpected("grant of a lower QoS"));
        }
    }
    Ok((client, connection))
}

/// Ends the consumers' lasting sessions, which no later run could use.
pub fn end_sessions(connector: &Connector) -> Result<(), Error> {
    let Connector { broker, workload, .. } = connector;
    for index in (0..workload.consumers).filter(|_| workload.is_persistent()) {
        let client_id = client_id(connector, ClientId::Consumer(index));
        let (_, (client, _)) = broker.try_nodes(0, |node| log_in(node, workload, &client_id, SessionKind::Clean))?;
        client.disconnect()?;
    }
    Ok(())
}

/// Logs in, and lets `inspect` look at the connection.
pub fn introduce<T>(
    broker: &Broker,
    workload: &Workload,
    inspect: impl FnOnce(&Stream) -> Result<T, Error>,
) -> Result<T, Error> {
    let client_id = format!("loadgen{:08x}", fastrand::u32(..));
    let (_, (client, _)) = broker.try_nodes(0, |node| log_in(node, workload, &client_id, SessionKind::Clean))?;
    let result = inspect(client.stream())?;
    client.disconnect()?;
    Ok(result)
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::NoReply => Self::NoAnswer("a packet"),
            ClientError::Io(error) => Self::from_socket(error),
            other => Self::Mqtt(other),
        }
    }
}

impl From<PacketError> for Error {
    fn from(error: PacketError) -> Self {
        Self::Mqtt(error.into())
    }
}
