//! CONNECT, SUBSCRIBE and UNSUBSCRIBE each take several steps that may have to wait. Later packets wait meanwhile.

use wire::value::TableBuf;

use super::opening::Opening;
use super::subscribing::Subscribing;
use crate::catalog::mqtt::{MqttAction, SessionQueue};
use crate::catalog::{Destination, Right};
use crate::client::{ConsumerOptions, Operation};
use crate::id::{Millis, Name};
use crate::refusal::Refusal;

#[derive(Debug)]
pub enum TaskKind {
    Opening(Opening),
    Subscribing(Subscribing),
}

pub type StepOutcome = Result<(), Refusal>;

#[derive(Debug)]
pub struct PacketTask {
    pub kind: TaskKind,
    /// That of the last step. `None` while the step has not ended.
    pub outcome: Option<StepOutcome>,
    /// When a [`TaskStep::Pause`] ends.
    pub resumes_at: Option<Millis>,
}

impl PacketTask {
    pub fn new(kind: TaskKind) -> Box<Self> {
        Self { kind, outcome: Some(Ok(())), resumes_at: None }.into()
    }
}

/// What a task wants to have done next.
#[derive(Debug)]
pub enum TaskStep {
    Run(Operation),
    Propose(MqttAction),
    Pause { millis: u64 },
    Finish,
}

pub fn check_queue_access(right: Right, queue: &Name) -> Operation {
    Operation::CheckAccess(right, Destination::Queue(queue.clone()))
}

/// The consumer has its queue's name as its tag. That of a session's QoS 1 queue is exclusive, so it starts only after
/// an earlier connection has requeued its messages.
pub fn consume(queue: &Name) -> Operation {
    let kind = SessionQueue::with_name(queue);
    Operation::Consume(ConsumerOptions {
        tag: queue.clone(),
        queue: queue.clone(),
        no_ack: kind == Some(SessionQueue::Qos0),
        exclusive: kind == Some(SessionQueue::Qos1),
        credit: None,
        arguments: TableBuf::default(),
        read: None,
    })
}
