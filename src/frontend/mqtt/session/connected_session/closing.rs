//! How a session closes. It first routes and saves what it has read. Then it requeues its deliveries, and tells the
//! catalog that it is disconnected.

use super::ConnectedSession;
use crate::catalog::mqtt::MqttAction;
use crate::client::ClientContext;
use crate::frontend::mqtt::ending::MqttEnding;
use crate::frontend::mqtt::resources::MqttResources;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ClosingStep {
    NotBegun,
    UnderWay,
    Done,
}

#[derive(Debug)]
pub struct ClosingProgress {
    requeueing: ClosingStep,
    disconnecting: ClosingStep,
    keeps_will: bool,
}

impl ClosingProgress {
    pub fn has_begun_requeueing(&self) -> bool {
        self.requeueing != ClosingStep::NotBegun
    }

    pub fn end_requeueing(&mut self) {
        self.requeueing = ClosingStep::Done;
    }

    /// A will must follow the client's last messages, so it waits for the end of the requeueing, which shows that their
    /// queues have them. Without one the catalog is told at once: a client that comes straight back would otherwise
    /// take its own session over, and have the will published after all.
    pub fn may_disconnect(&self) -> bool {
        let has_waited =
            if self.keeps_will { self.requeueing == ClosingStep::Done } else { self.has_begun_requeueing() };
        has_waited && self.disconnecting == ClosingStep::NotBegun
    }

    /// Returns whether the catalog's next answer is for the disconnecting.
    pub fn take_answer(&mut self) -> bool {
        let is_awaited = self.disconnecting == ClosingStep::UnderWay;
        if is_awaited {
            self.disconnecting = ClosingStep::Done;
        }
        is_awaited
    }
}

impl ConnectedSession {
    pub fn begin_closing(&mut self, ending: &MqttEnding) {
        let (requeueing, disconnecting) = (ClosingStep::NotBegun, ClosingStep::NotBegun);
        let keeps_will = ending.keeps_will() && self.state.is_accepted();
        (self.closing, self.task) = (Some(ClosingProgress { requeueing, disconnecting, keeps_will }), None);
    }

    pub fn is_closed(&self) -> bool {
        self.closing
            .as_ref()
            .is_some_and(|it| (it.requeueing, it.disconnecting) == (ClosingStep::Done, ClosingStep::Done))
    }

    pub(super) fn requeue(&mut self, connection: &mut MqttResources) {
        self.send_replies(connection);
        self.session.close(&mut connection.client);
        self.closing.as_mut().expect("only a closing session requeues").requeueing = ClosingStep::UnderWay;
    }

    pub(super) fn disconnect(&mut self, connection: &MqttResources, core: &mut ClientContext<'_>) {
        let closing = self.closing.as_mut().expect("only a closing session disconnects");
        if !self.state.is_claimed() {
            closing.disconnecting = ClosingStep::Done;
            return;
        }
        closing.disconnecting = ClosingStep::UnderWay;
        let in_flight = (self.state.is_accepted() && self.state.saves.keeps_in_flight).then(|| {
            let mut in_flight = self.state.in_flight(core);
            if let Some(outbound) = self.state.outbound.existing() {
                outbound.save_at_least_once(&mut in_flight);
            }
            in_flight
        });
        let (by, expiry_seconds, keeps_will) = (connection.claim(), self.state.expiry_seconds, closing.keeps_will);
        connection.propose(MqttAction::Disconnect { by, expiry_seconds, keeps_will, in_flight }, core);
    }
}
