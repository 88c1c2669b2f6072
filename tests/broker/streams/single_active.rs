//! Single active consumers on one broker.

use wire::stream::OffsetSpecification::{First, Offset};
use wire::stream::Request;

use super::stream_client::{ID, STREAM_PORT, assert_from};
use crate::harness::{numbered, on_each_broker_with};

#[test]
fn each_member_takes_over_where_the_one_before_has_stored_its_offset() {
    on_each_broker_with(STREAM_PORT, |broker| {
        let bodies = numbered(30, 20);
        let mut writer = broker.stream_client();
        writer.create("s", &[]).put(&bodies[..10]);
        let [mut first, mut second, mut third] = [(); 3].map(|()| {
            let mut member = broker.stream_client();
            member.join("s", "billing");
            member
        });
        assert_from(0, &first.become_active(First).read(10), &bodies[..10]);
        first.store_offset("billing", "s", 9);
        drop(first);

        writer.put(&bodies[10..20]);
        let stored = second.stored_offset("billing", "s").unwrap();
        assert_from(10, &second.become_active(Offset(stored + 1)).read(10), &bodies[10..20]);
        second.call(Request::Unsubscribe { subscription_id: ID });

        writer.put(&bodies[20..]);
        assert_from(20, &third.become_active(Offset(20)).read(10), &bodies[20..]);
        assert_from(0, &broker.stream_client().join("s", "audit").become_active(First).read(30), &bodies);
    });
}
