//! The decoder and the flow control, without a broker.

use super::{Decoder, Event, Session};
use crate::amqp10::frame::{self, FrameKind, TRANSFER_HEAD_BYTES};
use crate::amqp10::{Attach, Begin, Encode, Flow, Frame, Performative, Role, Transfer};

/// A session with frames of 512 bytes and one link. `role` is the broker's.
fn session(role: Role) -> Session {
    let mut session = Session::new(&Begin::default(), 512);
    session.add_link(&Attach { handle: 7, role, ..Attach::default() });
    session
}

/// Lets the broker allow so many transfers and deliveries in all, and returns what then leaves.
fn allow(session: &mut Session, incoming_window: u32, deliveries: u32) -> Vec<u8> {
    session.on_flow(&Flow { incoming_window, handle: Some(7), link_credit: Some(deliveries), ..Flow::default() });
    session.release();
    let released = session.released().to_vec();
    session.on_written();
    released
}

/// The id and the message of each delivery, when the bytes arrive one by one.
fn deliveries(bytes: &[u8]) -> Vec<(u32, Vec<u8>)> {
    let (mut decoder, mut all) = (Decoder::new(512), Vec::new());
    for mut byte in bytes.chunks(1) {
        decoder.input.read_from(&mut byte).unwrap();
        if let Some(Event::Delivery(delivery)) = decoder.next_event().unwrap() {
            all.push((delivery.id, delivery.message.to_vec()));
        }
    }
    all
}

#[test]
fn a_message_stops_at_the_window_and_the_next_waits_for_credit() {
    let mut session = session(Role::Receiver);
    session.send(&[&[1; 400], &[], &[2; 600]], true);
    session.send(&[b"next"], true);
    let mut sent = allow(&mut session, 2, 1);
    assert_eq!(sent.len(), 2 * 512);
    sent.extend(allow(&mut session, 10, 1));
    assert_eq!(deliveries(&sent), [(0, [&[1; 400][..], &[2; 600]].concat())]);
    assert!(!session.has_room());
    assert_eq!(session.unwritten_bytes(), TRANSFER_HEAD_BYTES + 4);
    assert_eq!(deliveries(&allow(&mut session, 10, 3)), [(1, b"next".to_vec())]);
    assert!(session.has_room());
}

#[test]
fn transfers_of_several_links_may_alternate_and_an_aborted_delivery_is_dropped() {
    let mut bytes = Vec::new();
    for (handle, delivery_id, more, aborted, payload) in [
        (0, Some(0), true, false, b'a'),
        (1, Some(1), true, false, b'b'),
        (2, Some(2), true, false, b'c'),
        (1, None, false, false, b'B'),
        (2, None, true, true, b'C'),
        (0, None, false, false, b'A'),
    ] {
        frame::put_with(&mut bytes, FrameKind::Amqp, 0, |out| {
            Transfer { handle, delivery_id, more, aborted, ..Transfer::default() }.encode(out);
            out.push(payload);
        });
    }
    assert_eq!(deliveries(&bytes), [(1, b"bB".to_vec()), (0, b"aA".to_vec())]);
}

#[test]
fn held_deliveries_count_against_the_credit() {
    let mut session = session(Role::Sender);
    let renew = |session: &mut Session| {
        let mut out = Vec::new();
        session.renew_credit(3, 3, &mut out);
        let body = Frame::parse(&out, 512).unwrap()?.body;
        let Performative::Flow(flow) = Performative::decode(body).unwrap().0 else { panic!("not a flow") };
        flow.delivery_count.zip(flow.link_credit)
    };
    assert_eq!(renew(&mut session), Some((0, 3)));
    for _ in 0..3 {
        assert_eq!(session.on_delivery(7).unwrap(), 0);
    }
    assert_eq!(renew(&mut session), None);
    assert!(session.on_delivery(7).is_err());
    session.free_credit(0);
    assert_eq!(renew(&mut session), Some((3, 1)));
}
