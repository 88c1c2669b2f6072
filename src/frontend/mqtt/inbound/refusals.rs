//! Why a PUBLISH is refused, and whether that ends its connection.

use wire::mqtt::{ReasonCode, Version};

use crate::catalog::mqtt::RetainedMessage;
use crate::client::ClientContext;
use crate::frontend::mqtt::ending::{MqttEnding, Result, code_of};
use crate::frontend::mqtt::resources::MqttResources;
use crate::limits;
use crate::message::Message;
use crate::refusal::{Refusal, RefusalKind};

/// Refuses a message that this node has no room to retain. The catalog has limits of its own.
pub fn retained_form(
    message: &Message,
    connection: &MqttResources,
    core: &ClientContext<'_>,
) -> std::result::Result<RetainedMessage, Refusal> {
    if message.body().len() > limits::RETAINED_PAYLOAD_BYTES {
        let reason = format!("a retained message may have {} bytes", limits::RETAINED_PAYLOAD_BYTES);
        return Err(RefusalKind::OverLimit.because(reason));
    }
    let (retained, most) =
        (RetainedMessage::new(connection.client.vhost().clone(), message), core.settings.retained_memory_bytes);
    if connection.client.topology(core.catalog)?.retained.would_outgrow(most, &retained) {
        let reason = format!("the retained messages of a vhost may take {most} bytes, a quarter of the memory limit");
        return Err(RefusalKind::OverLimit.because(reason));
    }
    Ok(retained)
}

/// The code for the PUBACK, if the connection stays open.
#[cold]
pub fn tolerate(refusal: Refusal, connection: &MqttResources) -> Result<ReasonCode> {
    if !connection.tolerates(&refusal) {
        return Err(refusal.into());
    }
    connection.log_refusal("a PUBLISH", &refusal.reason);
    Ok(code_of(&refusal))
}

/// Before MQTT 5.0 a PUBACK would claim that the message was taken, so the connection is closed.
pub fn report_unretained(refusal: Refusal, connection: &MqttResources) -> Result {
    if connection.output.version != Version::V5 {
        return Err(refusal.into());
    }
    connection.log_refusal("a retained message", &refusal.reason);
    Ok(())
}

#[cold]
pub fn too_large(refusal: Refusal) -> Box<MqttEnding> {
    MqttEnding::refused(ReasonCode::PacketTooLarge, refusal.reason)
}
