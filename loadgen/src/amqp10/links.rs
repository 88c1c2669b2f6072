//! Opens the connection of a producer or consumer, and attaches its links. This blocks.

use wire::amqp10::{
    Attach, Open, Role, SenderSettleMode, Source, Symbol, Target, TargetOrCoordinator, Value, ValueBuf,
};
use wire::client::amqp10::{BlockingClient, Login};

use super::address;
use crate::connector::Connector;
use crate::endpoint::MAX_FRAME_BYTES;
use crate::stream::Stream;
use crate::{Error, Node, Workload};

/// A client has to state its idle time-out before it knows the broker's. This is RabbitMQ's default heartbeat timeout.
const DEFAULT_IDLE_TIME_OUT_S: u16 = 60;

/// The client's own idle time-out, or 0 for none.
pub fn idle_time_out_ms(workload: &Workload) -> u32 {
    u32::from(workload.heartbeat_s.unwrap_or(DEFAULT_IDLE_TIME_OUT_S)) * 1000
}

/// `name` is what the broker shows in its list of connections.
pub fn connect(node: &Node, workload: &Workload, name: &str) -> Result<BlockingClient<Stream>, Error> {
    let stream = node.connect(workload.stall_timeout)?;
    let (mechanism, response) = node.sasl_response();
    let hostname = format!("vhost:{}", node.vhost);
    let properties = ValueBuf::fields([
        ("product", Value::String(env!("CARGO_PKG_NAME"))),
        ("version", Value::String(env!("CARGO_PKG_VERSION"))),
        ("connection_name", Value::String(name)),
    ]);
    let open = Open {
        container_id: &format!("{name} {:016x}", fastrand::u64(..)),
        hostname: Some(&hostname),
        max_frame_size: Some(MAX_FRAME_BYTES),
        idle_time_out: Some(idle_time_out_ms(workload)).filter(|time_out| *time_out > 0),
        properties: properties.as_map(),
        ..Open::default()
    };
    let login = Login { mechanism, response: response.as_bytes(), open, reply_timeout: workload.stall_timeout };
    Ok(BlockingClient::open(stream, &login)?)
}

/// With several routing keys, the link has no address and each message has its own. Returns the address for RPC replies.
pub fn attach_producer(
    client: &mut BlockingClient<Stream>,
    connector: &Connector,
    index: u16,
) -> Result<Option<String>, Error> {
    let Connector { workload, topology, .. } = connector;
    let mut reply_address = None;
    if workload.rpc.is_some() {
        let capabilities = ValueBuf::symbols(["rabbitmq:volatile-queue"]);
        let source = Source {
            dynamic: true,
            expiry_policy: Some(Symbol("link-detach")),
            capabilities: capabilities.as_value(),
            ..Source::default()
        };
        let address = client.attach(receiver("replies", source, SenderSettleMode::Settled))?;
        reply_address = Some(address.ok_or(Error::Unexpected("dynamic source without an address"))?);
    }
    let address = match topology.routing_keys(index).as_slice() {
        [key] => Some(address::of_target(&topology.exchange, key)),
        _ => None,
    };
    let mode = if workload.confirm.is_some() { SenderSettleMode::Unsettled } else { SenderSettleMode::Settled };
    client.attach(sender("messages", address.as_deref(), mode))?;
    Ok(reply_address)
}

/// The receiving links are in the order of the consumer's subscriptions.
pub fn attach_consumer(client: &mut BlockingClient<Stream>, connector: &Connector, index: u16) -> Result<(), Error> {
    let Connector { workload, topology, .. } = connector;
    let mode = if workload.autoack { SenderSettleMode::Settled } else { SenderSettleMode::Unsettled };
    for (number, queue) in topology.queues[topology.queues_of(index)].iter().enumerate() {
        let source = Source { address: Some(&address::of_queue(&queue.name)), ..Source::default() };
        client.attach(receiver(&number.to_string(), source, mode))?;
    }
    if workload.rpc.is_some() {
        client.attach(sender("replies", None, SenderSettleMode::Settled))?;
    }
    Ok(())
}

fn receiver<'a>(name: &'a str, source: Source<'a>, snd_settle_mode: SenderSettleMode) -> Attach<'a> {
    Attach { role: Role::Receiver, source: Some(source), ..sender(name, None, snd_settle_mode) }
}

fn sender<'a>(name: &'a str, address: Option<&'a str>, snd_settle_mode: SenderSettleMode) -> Attach<'a> {
    Attach {
        name,
        role: Role::Sender,
        snd_settle_mode,
        source: Some(Source::default()),
        target: Some(TargetOrCoordinator::Target(Target { address, ..Target::default() })),
        ..Attach::default()
    }
}
