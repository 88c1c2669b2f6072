//! Super streams. One is a direct exchange whose bindings lead to streams, its partitions, and give their order.
//!
//! The catalog has no change that makes all of these at once, so a [`SuperStreamPlan`] gives the operations one by one.

use std::collections::VecDeque;

use foldhash::HashSet;
use wire::value::{TableBuf, Value};

use super::{BindingRequest, Completion, ExchangeDeclaration, Operation, QueueDeclaration};
use crate::catalog::{Binding, Destination, PlacedQueue, QueueKind, Right, Topology, arguments};
use crate::id::Name;
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

const PARTITION_ORDER: &str = "x-stream-partition-order";

/// The stream with this name. A queue of another type does not count.
pub fn find_stream<'a>(topology: &'a Topology, name: &str) -> Option<&'a PlacedQueue> {
    topology.find_queue(name.as_bytes()).filter(|queue| queue.definition.kind() == QueueKind::Stream)
}

/// The declaration of a stream. `further` has its arguments apart from the queue type.
pub fn stream_declaration(name: &str, further: &TableBuf) -> Result<QueueDeclaration, Refusal> {
    let arguments = further.clone().with(arguments::QUEUE_TYPE.name, Value::text("stream"));
    Ok(QueueDeclaration { name: checked_name(name)?, durable: true, arguments, ..QueueDeclaration::default() })
}

fn checked_name(given: &str) -> Result<Name, Refusal> {
    let name = Name::without_line_breaks(given);
    if name.is_empty() || name.len() > limits::NAME_BYTES || name.starts_with("amq.") {
        let reason = format!("a stream's name has 1 to {} bytes, and does not begin with 'amq.'", limits::NAME_BYTES);
        return Err(RefusalKind::Invalid.because(reason));
    }
    Ok(name)
}

/// The partitions of a super stream, in order. Streams whose bindings give no order come last, by name.
pub fn partitions(topology: &Topology, super_stream: &str) -> Result<Vec<Name>, Refusal> {
    topology.exchange(super_stream)?;
    let bindings = topology.find_exchange(super_stream.as_bytes()).into_iter().flat_map(|it| it.outgoing());
    let bindings = Vec::from_iter(bindings.take(limits::PARTITIONS + 1));
    check_count(bindings.len())?;
    let mut found = Vec::from_iter(bindings.into_iter().filter_map(|binding| match &binding.destination {
        Destination::Queue(name) if find_stream(topology, name).is_some() => Some((order_of(binding), name)),
        _ => None,
    }));
    found.sort_by_key(|(order, name)| (order.map_or(u64::MAX, u64::from), name.as_str()));
    Ok(found.into_iter().map(|(_, name)| name.clone()).collect())
}

/// The index of a stream in a super stream. Without an order in its binding, that is the number at the end of its name.
pub fn partition_index(topology: &Topology, super_stream: &str, stream: &Name) -> Option<u32> {
    let bindings = topology.bindings_to(&Destination::Queue(stream.clone()));
    let binding = bindings.take(limits::PARTITIONS).find(|binding| binding.source.as_str() == super_stream)?;
    order_of(binding).or_else(|| stream.rsplit_once('-')?.1.parse().ok())
}

fn order_of(binding: &Binding) -> Option<u32> {
    let order = binding.arguments.as_table().get(PARTITION_ORDER)?;
    order.as_integer().or_else(|| order.as_text()?.parse().ok())?.try_into().ok()
}

fn check_count(partitions: usize) -> Result<(), Refusal> {
    if partitions > limits::PARTITIONS {
        let reason = format!("a super stream has at most {} partitions", limits::PARTITIONS);
        return Err(RefusalKind::OverLimit.because(reason));
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SuperStreamError {
    /// An exchange or a queue has one of the names.
    #[error("'{0}' exists already")]
    Exists(Name),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// The operations that create or delete a super stream. All permissions are checked first, and a creation that fails
/// deletes what it has made.
///
/// The caller runs each [operation](SuperStreamPlan::next_operation), [reports](SuperStreamPlan::take_outcome) how it has
/// ended, and asks for the [result](SuperStreamPlan::finish) when none is left.
#[derive(Debug, Default)]
pub struct SuperStreamPlan {
    steps: VecDeque<Operation>,
    /// The operations that take back what has been made so far.
    undo: Vec<Operation>,
    /// The exchange that the operation under way declares.
    new_exchange: Option<Name>,
    /// What the catalog holds against the plan. Only a user with the permissions is told.
    obstacle: Option<SuperStreamError>,
    failure: Option<SuperStreamError>,
}

impl SuperStreamPlan {
    /// `partitions` has the name and the binding key of each. `further` has their arguments apart from the queue type.
    pub fn create(
        name: &str,
        partitions: &[(&str, &str)],
        further: &TableBuf,
        topology: &Topology,
    ) -> Result<Self, Refusal> {
        let name = checked_name(name)?;
        check_count(partitions.len())?;
        let mut further = further.clone();
        if further.as_table().get(arguments::LEADER_LOCATOR.name).is_none() {
            further.push(arguments::LEADER_LOCATOR.name, Value::text("balanced"));
        }
        let streams = partitions.iter().map(|(stream, _)| stream_declaration(stream, &further));
        let streams = streams.collect::<Result<Vec<_>, _>>()?;
        let names = Vec::from_iter(streams.iter().map(|stream| stream.name.clone()));
        if HashSet::from_iter(&names).len() < names.len() {
            return Err(RefusalKind::Invalid.because("two partitions have the same name"));
        }
        if partitions.iter().any(|(_, key)| key.len() > limits::NAME_BYTES) {
            return Err(RefusalKind::Invalid.because(format!("a binding key has at most {} bytes", limits::NAME_BYTES)));
        }

        let mut plan = Self::checking(&name, &names);
        let taken = topology.find_exchange(name.as_bytes()).map(|_| &name);
        if let Some(taken) = taken.or(names.iter().find(|it| topology.find_queue(it.as_bytes()).is_some())) {
            plan.obstacle = Some(SuperStreamError::Exists(taken.clone()));
            return Ok(plan);
        }
        plan.steps.push_back(Operation::DeclareExchange(ExchangeDeclaration {
            name: name.clone(),
            kind: "direct".into(),
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: TableBuf::default().with("x-super-stream", Value::Bool(true)),
        }));
        plan.steps.extend(streams.into_iter().map(Operation::DeclareQueue));
        plan.steps.extend(names.into_iter().zip(partitions).zip(0..).map(|((stream, (_, key)), order)| {
            Operation::Bind(BindingRequest {
                source: name.clone(),
                destination: Destination::Queue(stream),
                key: (*key).into(),
                arguments: TableBuf::default().with(PARTITION_ORDER, Value::I64(order)),
            })
        }));
        Ok(plan)
    }

    /// The exchange goes last, so that a deletion which is cut short can be repeated.
    pub fn delete(name: &str, topology: &Topology) -> Result<Self, Refusal> {
        let name = checked_name(name)?;
        match partitions(topology, &name) {
            Ok(streams) => {
                let mut plan = Self::checking(&name, &streams);
                plan.steps.extend(streams.into_iter().map(deletion_of));
                plan.steps.push_back(Operation::DeleteExchange { name, if_unused: false });
                Ok(plan)
            }
            Err(refusal) => Ok(Self { obstacle: Some(refusal.into()), ..Self::checking(&name, &[]) }),
        }
    }

    fn checking(exchange: &Name, streams: &[Name]) -> Self {
        let of_exchange = [Right::Configure, Right::Read]
            .map(|right| Operation::CheckAccess(right, Destination::Exchange(exchange.clone())));
        let of_streams = streams.iter().flat_map(|stream| {
            [Right::Configure, Right::Write]
                .map(|right| Operation::CheckAccess(right, Destination::Queue(stream.clone())))
        });
        Self { steps: of_exchange.into_iter().chain(of_streams).collect(), ..Self::default() }
    }

    pub fn next_operation(&mut self) -> Option<Operation> {
        let operation = self.steps.pop_front()?;
        if let Operation::DeclareExchange(exchange) = &operation {
            self.new_exchange = Some(exchange.name.clone());
        }
        Some(operation)
    }

    pub fn take_outcome(&mut self, outcome: Result<Completion, Refusal>) {
        let new_exchange = self.new_exchange.take();
        match outcome {
            // The plan is taking back what it has made, and goes on with that whatever happens.
            _ if self.failure.is_some() => {}
            Ok(Completion::Queue { name, is_new: true, .. }) => self.undo.push(deletion_of(name)),
            Ok(Completion::Queue { name, .. }) => self.fail(SuperStreamError::Exists(name)),
            Ok(_) => {
                // If another client has made the same super stream meanwhile, its bindings keep the exchange.
                if let Some(name) = new_exchange {
                    self.undo.push(Operation::DeleteExchange { name, if_unused: true });
                }
            }
            Err(refusal) => self.fail(refusal.into()),
        }
    }

    fn fail(&mut self, error: SuperStreamError) {
        self.steps = self.undo.drain(..).rev().collect();
        self.failure = Some(error);
    }

    pub fn finish(self) -> Result<(), SuperStreamError> {
        debug_assert!(self.steps.is_empty(), "a plan is run to its end");
        self.failure.or(self.obstacle).map_or(Ok(()), Err)
    }
}

fn deletion_of(stream: Name) -> Operation {
    Operation::DeleteQueue { name: stream, if_unused: false, if_empty: false }
}
