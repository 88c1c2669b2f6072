//! How a session closes. It first routes and saves what it has read. Then it requeues its deliveries, and tells the
//! catalog that it is disconnected.

use super::ConnectedSession;
use crate::catalog::mqtt::MqttAction;
use crate::client::ClientContext;
use crate::frontend::mqtt::ending::MqttEnding;
use crate::frontend::mqtt::resources::MqttResources;
use crate::message::mqtt::routing_key_of;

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
        if !self.state.is_lasting()
            && let Some(outbound) = self.state.outbound.existing_mut()
        {
            outbound.settle_sent_exactly_once();
        }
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

    pub(super) fn disconnect(&mut self, connection: &mut MqttResources, core: &mut ClientContext<'_>) {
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
        let keeps_will = closing.keeps_will && may_publish_will(connection, core);
        let (by, expiry_seconds) = (connection.claim(), self.state.expiry_seconds);
        connection.propose(MqttAction::Disconnect { by, expiry_seconds, keeps_will, in_flight }, core);
    }
}

/// The user may have been deleted since the CONNECT, or have lost the permission.
fn may_publish_will(connection: &mut MqttResources, core: &ClientContext<'_>) -> bool {
    let Some(will) = connection.stored_session(core).and_then(|session| session.will()) else { return true };
    let (exchange, key) = (connection.settings().exchange.clone(), routing_key_of(&will.message.topic()));
    let verdict = connection.client.check_publish_again(&exchange, &key, core.catalog);
    verdict.inspect_err(|refusal| connection.log_refusal("the will", &refusal.reason)).is_ok()
}
