//! Bindings, as management requests and responses describe and locate them.

use wire::amqp10::{Value, ValueBuf, put_list};
use wire::value::TableBuf;

use super::request::{Parsed, RequestFields, bad, name_in};
use super::response::{ManagementResponse, object};
use crate::catalog::{Binding, Destination, Topology};
use crate::client::BindingRequest;
use crate::id::Name;
use crate::message::amqp10::{put_table_as_map, quote, unquote};

pub fn described_by(body: Value<'_>) -> Parsed<BindingRequest> {
    let known = ["source", "destination_queue", "destination_exchange", "binding_key", "arguments"];
    let fields = RequestFields::of(body, &known)?;
    Ok(BindingRequest {
        source: fields.name("source")?.ok_or_else(|| bad("a binding needs a source"))?,
        destination: one_destination(fields.name("destination_queue")?, fields.name("destination_exchange")?)?,
        key: fields.name("binding_key")?.unwrap_or_default(),
        arguments: fields.arguments()?,
    })
}

fn one_destination(queue: Option<Name>, exchange: Option<Name>) -> Parsed<Destination> {
    match (queue, exchange) {
        (Some(queue), None) => Ok(Destination::Queue(queue)),
        (None, Some(exchange)) => Ok(Destination::Exchange(exchange)),
        _ => Err(bad("a binding needs one destination, which is a queue or an exchange")),
    }
}

/// The bindings that differ from `like` at most in their arguments.
fn find<'a>(like: &'a BindingRequest, topology: &'a Topology) -> impl Iterator<Item = &'a Binding> {
    topology.bindings_to(&like.destination).map(|it| &**it).filter(|it| it.source == like.source && it.key == like.key)
}

/// Answers a query such as `src=X&dstq=Q&key=K`.
pub fn list(query: &str, topology: &Topology) -> Parsed<ManagementResponse> {
    let field =
        |wanted| url::form_urlencoded::parse(query.as_bytes()).find(|it| it.0 == wanted).map(|it| Name::from(&*it.1));
    let (source, key) = field("src").zip(field("key")).ok_or_else(|| bad("the query needs src and key"))?;
    let destination = one_destination(field("dstq"), field("dste"))?;
    let like = BindingRequest { source, destination, key, arguments: TableBuf::default() };
    let found = ValueBuf::with(|out| {
        put_list(out, |list| find(&like, topology).for_each(|binding| list.push(&describe(binding).as_value())))
    });
    Ok(ManagementResponse::new(200, found))
}

fn describe(binding: &Binding) -> ValueBuf {
    let (kind, destination) = (binding.destination.kind(), binding.destination.name());
    let [source, target, key] = [&binding.source, destination, &binding.key].map(|name| quote(name.as_bytes()));
    let location = format!("/bindings/src={source};dst{}={target};key={key};args={}", &kind[..1], digest(binding));
    let arguments = ValueBuf::with(|out| put_table_as_map(out, binding.arguments.as_table()));
    object([
        ("source", Value::String(&binding.source)),
        (&format!("destination_{kind}"), Value::String(destination)),
        ("binding_key", Value::String(&binding.key)),
        ("arguments", arguments.as_value()),
        ("location", Value::String(&location)),
    ])
}

/// What stands for a binding's arguments in its location.
fn digest(binding: &Binding) -> String {
    match binding.arguments.as_table().as_bytes() {
        [] => String::new(),
        bytes => format!("{:016x}", xxhash_rust::xxh3::xxh3_64(bytes)),
    }
}

/// The binding at a location such as `src=X;dstq=Q;key=K;args=`.
pub fn at(location: &str, topology: &Topology) -> Parsed<BindingRequest> {
    let field = |wanted| location.split(';').find_map(|field| field.strip_prefix(wanted));
    let malformed = || bad("a binding's location is src=…;dstq=…;key=…;args=…");
    let (source, wanted_digest) = field("src=").zip(field("args=")).ok_or_else(malformed)?;
    let [queue, exchange] = ["dstq=", "dste="].map(|name| field(name).map(name_in).transpose());
    let mut binding = BindingRequest {
        source: name_in(source)?,
        destination: one_destination(queue?, exchange?)?,
        key: Name::from(&*field("key=").and_then(unquote).ok_or_else(malformed)?),
        arguments: TableBuf::default(),
    };
    if !wanted_digest.is_empty() {
        let found = find(&binding, topology).find(|it| digest(it) == wanted_digest).map(|it| it.arguments.clone());
        binding.arguments = found.ok_or_else(ManagementResponse::no_content)?;
    }
    Ok(binding)
}
