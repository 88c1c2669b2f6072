//! The store's non-blocking interface to its disk: the shard polls it for requests and reports their results.

use std::io;

use bytes::Bytes;

use super::store::Store;
use crate::id::Millis;
use crate::store::compactor::CompactorAction;
use crate::store::disk::{DiskActivity, DiskRequest, DiskRequestId, DiskRequester};
use crate::store::fetches::StoreView;
use crate::store::record::StoreEvent;

/// How long appends and settlements may wait to be written when nobody has asked for a sync.
const LAZY_MILLIS: Millis = 20;

impl Store {
    pub fn disk_activity(&self) -> DiskActivity {
        DiskActivity {
            write: self.writer.is_busy().then_some(self.completed_writes),
            write_bytes: self.writer.bytes_under_way(),
            read: self.fetches.is_busy().then_some(self.completed_reads),
        }
    }

    /// The next thing to ask of the disk. Requests may be carried out together and complete in any order.
    pub fn poll(&mut self, now: Millis) -> Option<DiskRequest> {
        self.now = now;
        if self.tail.closed() < self.tail.position() {
            self.lazy_at.get_or_insert(now.saturating_add(LAZY_MILLIS));
        } else {
            self.lazy_at = None;
        }
        self.poll_writer().or_else(|| self.poll_compactor()).or_else(|| {
            let may_start = !self.compactor.is_replacing(self.view());
            self.poll_fetches(may_start)
        })
    }

    pub(super) fn poll_writer(&mut self) -> Option<DiskRequest> {
        let operation = self.writer.poll(self.now).or_else(|| {
            self.close_at().filter(|close_at| *close_at <= self.now)?;
            self.tail.close(&mut self.lanes, &mut self.writer);
            self.lazy_at = None;
            self.writer.poll(self.now)
        })?;
        Some(DiskRequest { id: DiskRequestId(DiskRequester::Writer), operation })
    }

    /// When to close the open batch. It grows for as long as the writer has other work, which is how commits are
    /// grouped.
    fn close_at(&self) -> Option<Millis> {
        let closed = self.tail.closed();
        let close_at = if closed < self.sync_requested { 0 } else { self.lazy_at.unwrap_or(0) };
        (closed < self.tail.position() && self.writer.is_idle() && !self.writer.is_failing()).then_some(close_at)
    }

    fn poll_compactor(&mut self) -> Option<DiskRequest> {
        loop {
            self.compactor.collect_dead(&mut self.lanes, self.tail.position());
            let view = StoreView { lanes: &self.lanes, tail: &self.tail, writer: &self.writer };
            match self.compactor.poll(self.now, view, &self.fetches)? {
                CompactorAction::Perform(operation) => {
                    return Some(DiskRequest { id: DiskRequestId(DiskRequester::Compactor), operation });
                }
                CompactorAction::Seal => self.tail.seal(&mut self.lanes, &mut self.writer),
            }
            if let Some(request) = self.poll_writer() {
                return Some(request);
            }
        }
    }

    pub(super) fn poll_fetches(&mut self, may_start: bool) -> Option<DiskRequest> {
        let view = StoreView { lanes: &self.lanes, tail: &self.tail, writer: &self.writer };
        self.fetches.poll(self.now, may_start, view, &mut self.events)
    }

    fn view(&self) -> StoreView<'_> {
        StoreView { lanes: &self.lanes, tail: &self.tail, writer: &self.writer }
    }

    /// Takes the result of a request from [`Self::poll`].
    pub fn complete(&mut self, request: DiskRequestId, result: io::Result<Bytes>) {
        match request.0 {
            DiskRequester::Writer => self.completed_writes += 1,
            DiskRequester::Fetch(_) => self.completed_reads += 1,
            DiskRequester::Compactor => {}
        }
        self.take_result(request, result.as_ref());
    }

    pub(super) fn take_result(&mut self, request: DiskRequestId, result: Result<&Bytes, &io::Error>) {
        match (request.0, result) {
            (DiskRequester::Writer, Ok(_)) => {
                let before = self.writer.safe();
                self.writer.succeed(self.now);
                assert!(self.writer.safe() >= before, "the safe position never goes back");
                assert!(self.writer.safe() <= self.tail.closed(), "only a batch that was closed and written is safe");
                if self.writer.safe() > before {
                    self.events.push_back(StoreEvent::Safe(self.writer.safe()));
                }
            }
            (DiskRequester::Writer, Err(error)) => {
                self.writer.fail(error, self.now);
                self.events.push_back(StoreEvent::Failed(self.tail.position()));
            }
            (DiskRequester::Compactor, _) => {
                self.fetches.forget_pages();
                if self.compactor.complete(result, self.tail.position(), &mut self.lanes) && self.writer.is_failing() {
                    self.writer.expedite();
                }
            }
            (DiskRequester::Fetch(key), _) => {
                let view = StoreView { lanes: &self.lanes, tail: &self.tail, writer: &self.writer };
                self.fetches.complete(key, result, self.now, view, &mut self.events);
            }
        }
    }

    pub fn next_event(&mut self) -> Option<StoreEvent> {
        self.events.pop_front()
    }

    /// When to poll again, even if no request completes. Zero means now.
    pub fn next_deadline(&self) -> Option<Millis> {
        let deadlines = [
            self.events.front().map(|_| 0),
            self.writer.deadline(),
            self.close_at(),
            self.compactor.deadline(self.view(), &self.fetches),
            self.fetches.deadline(!self.compactor.is_replacing(self.view())),
        ];
        deadlines.into_iter().flatten().min()
    }
}
