//! Turns the verb, the path and the body of a management request into an operation of the core.

use wire::amqp10::{Map, Value};
use wire::value::TableBuf;

use super::bindings;
use super::response::ManagementResponse;
use crate::catalog::Topology;
use crate::client::{ExchangeDeclaration, Operation, QueueDeclaration};
use crate::id::Name;
use crate::limits;
use crate::message::amqp10::{map_to_table, unquote};

pub enum ManagementRequest<'a> {
    Operation(Operation),
    RenewToken(&'a [u8]),
}

/// The error is the response, if the request is wrong or needs no operation.
pub type Parsed<T> = Result<T, ManagementResponse>;

pub fn parse<'a>(verb: &str, target: &str, body: Value<'a>, topology: &Topology) -> Parsed<ManagementRequest<'a>> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let operation = match (verb, &Vec::from_iter(path.splitn(5, '/'))[..]) {
        ("GET", ["", "queues", name]) => Operation::CheckQueue(name_in(name)?),
        ("PUT", ["", "queues", name]) => {
            let fields = RequestFields::of(body, &["durable", "exclusive", "auto_delete", "arguments"])?;
            Operation::DeclareQueue(QueueDeclaration {
                name: Some(name_in(name)?)
                    .filter(|name| !name.is_empty())
                    .ok_or_else(|| bad("a queue needs a name"))?,
                durable: fields.flag("durable", true)?,
                exclusive: fields.flag("exclusive", false)?,
                auto_delete: fields.flag("auto_delete", false)?,
                arguments: fields.arguments()?,
            })
        }
        ("DELETE", ["", "queues", name]) => {
            Operation::DeleteQueue { name: name_in(name)?, if_unused: false, if_empty: false }
        }
        ("DELETE", ["", "queues", name, "messages"]) => Operation::PurgeQueue(name_in(name)?),
        ("PUT", ["", "exchanges", name]) => {
            let fields = RequestFields::of(body, &["type", "durable", "auto_delete", "internal", "arguments"])?;
            Operation::DeclareExchange(ExchangeDeclaration {
                name: name_in(name)?,
                kind: fields.name("type")?.unwrap_or("direct".into()),
                durable: fields.flag("durable", true)?,
                auto_delete: fields.flag("auto_delete", false)?,
                internal: fields.flag("internal", false)?,
                arguments: fields.arguments()?,
            })
        }
        ("DELETE", ["", "exchanges", name]) => Operation::DeleteExchange { name: name_in(name)?, if_unused: false },
        ("POST", ["", "bindings"]) => Operation::Bind(bindings::described_by(body)?),
        ("GET", ["", "bindings"]) => return Err(bindings::list(query, topology)?),
        ("DELETE", ["", "bindings", location]) => Operation::Unbind(bindings::at(location, topology)?),
        ("PUT", ["", "auth", "tokens"]) => {
            let Value::Binary(token) = body else { return Err(bad("the token must be a binary")) };
            return Ok(ManagementRequest::RenewToken(token));
        }
        _ => return Err(ManagementResponse::failure(404, "there is no such verb for such a path")),
    };
    Ok(ManagementRequest::Operation(operation))
}

pub fn bad(reason: &str) -> ManagementResponse {
    ManagementResponse::failure(400, reason)
}

/// The name that a part of a path stands for.
pub fn name_in(part: &str) -> Parsed<Name> {
    let name = unquote(part).filter(|name| !name.contains(['\r', '\n']));
    name.map(|name| Name::from(&*name)).ok_or_else(|| bad("a name must be UTF-8 of at most 255 bytes, in one line"))
}

/// The map in a request's body. Null counts as an absent field.
pub struct RequestFields<'a>(Map<'a>);

impl<'a> RequestFields<'a> {
    pub fn of(body: Value<'a>, known: &[&str]) -> Parsed<Self> {
        let map = match body {
            Value::Map(map) => map,
            Value::Null => Map::default(),
            _ => return Err(bad("the body must be a map")),
        };
        if map.iter().any(|(key, _)| key.as_text().is_none_or(|name| !known.contains(&name))) {
            return Err(bad(&format!("the body may only have the fields {}", known.join(", "))));
        }
        Ok(Self(map))
    }

    fn flag(&self, field: &str, default: bool) -> Parsed<bool> {
        match self.0.get(field).unwrap_or_default() {
            Value::Null => Ok(default),
            Value::Bool(flag) => Ok(flag),
            _ => Err(bad(&format!("'{field}' must be a boolean"))),
        }
    }

    pub fn name(&self, field: &str) -> Parsed<Option<Name>> {
        match self.0.get(field).unwrap_or_default() {
            Value::Null => Ok(None),
            Value::String(name) if name.len() <= limits::NAME_BYTES => Ok(Some(name.into())),
            _ => Err(bad(&format!("'{field}' must be a string of at most {} bytes", limits::NAME_BYTES))),
        }
    }

    pub fn arguments(&self) -> Parsed<TableBuf> {
        let map = match self.0.get("arguments").unwrap_or_default() {
            Value::Null => Map::default(),
            Value::Map(map) => map,
            _ => return Err(bad("'arguments' must be a map")),
        };
        let table = map_to_table(map);
        if table.as_table().iter().count() != map.iter().count()
            || table.as_table().as_bytes().len() > limits::PROPERTY_BYTES
        {
            return Err(bad("the arguments are too large, or one has a name or a value that cannot be stored"));
        }
        Ok(table)
    }
}
