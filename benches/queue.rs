//! A message's way through a queue: published, delivered and acked.

use divan::Bencher;
use divan::counter::ItemsCount;
use springhare::catalog::PlacedQueue;
use springhare::command::{
    Command, Outbox, PublishSource, QueueRequest, Sender, Settlement, Subscription, SubscriptionKey, ToQueue, ToSession,
};
use springhare::id::{QueueHandle, QueueId, SessionId, ShardId};
use springhare::message::Message;
use springhare::queue::{Admission, MessageMemory, PendingAppends, Queue, QueueContext, ShardStorage};
use springhare::store::{MemoryDisk, Store};

const MESSAGES: usize = 1000;
const SHARD: ShardId = ShardId(0);

fn main() {
    divan::main();
}

#[divan::bench(args = [1, 10, 1000])]
fn publish_deliver_ack(bencher: Bencher, consumers: u32) {
    let handle = QueueHandle { shard: SHARD, id: QueueId(1) };
    let store = Store::open(&mut MemoryDisk::new(0), Default::default()).unwrap();
    let storage = &mut ShardStorage::new(store, MessageMemory::new(1 << 30), 0);
    let placed = PlacedQueue { handle, definition: Default::default() };
    let mut queue = Queue::new(placed, Default::default(), Default::default(), storage);
    let mut context = QueueContext { outbox: &mut Outbox::new(1), storage };
    let channel = SessionId { shard: SHARD, slot: 0, number: 1, serial: 1 };
    for key in (0..consumers).map(SubscriptionKey) {
        let subscription = Subscription {
            key,
            no_ack: false,
            exclusive: false,
            priority: 0,
            credit: springhare::command::Credit::Unlimited,
            credit_bytes: 1 << 60,
            must_borrow: false,
        };
        queue.handle(ToQueue::Request(channel, QueueRequest::Consume(subscription)), &mut context);
    }
    let source = PublishSource { sender: Sender::Session(channel), number: None };
    let message = Message::new(b"", b"work", &[0, 0], &[0; 256]).unwrap();
    let mut spare = Vec::new();
    bencher.counter(ItemsCount::new(MESSAGES)).bench_local(|| {
        for _ in 0..MESSAGES {
            if let Admission::Taken(entry) =
                queue.admit(message.clone(), &source, &mut PendingAppends::default(), context.storage)
            {
                queue.enqueue(entry, &mut context);
            }
        }
        spare = context.outbox.take(SHARD, std::mem::take(&mut spare));
        for command in spare.drain(..) {
            if let Command::Session(_, ToSession::Deliver { delivery, .. }) = command {
                queue.handle(ToQueue::Settle(delivery.tracking.receipt().unwrap(), Settlement::Ack), &mut context);
            }
        }
    });
}
