//! The bytes of a message, shared by reference counting that rarely needs an atomic instruction.
//!
//! A message is cloned and dropped several times on its way, and many messages in a row point into the same receive
//! buffer. So during a [`CountingBatch`], a thread keeps spare references to the few buffers that it is working on. A
//! clone takes one of those, and a drop adds one. With `Bytes`, the atomic instructions took an eighth of a small
//! message's time, and a cheap clone lets the hot path pass messages by reference.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

/// How many buffers a thread has spare references to at once.
const SPARE_SLOTS: usize = 8;
/// How many spare references one atomic addition provides.
const REFERENCES_AT_ONCE: usize = 1 << 16;
/// How many freed receive buffers' headers a thread keeps, so that a read allocates nothing.
const KEPT_HEADERS: usize = 64;

/// The count is that of all [`SharedBytes`] that point to this buffer, plus all threads' spare references to it.
struct CountedBuffer {
    references: AtomicUsize,
    /// Spare references are worth having only for a buffer that holds many messages.
    is_receive_buffer: bool,
    bytes: Bytes,
}

/// At least one counted reference to a buffer, unless `buffer` is `None`.
struct SpareReferences {
    buffer: Cell<Option<NonNull<CountedBuffer>>>,
    count: Cell<usize>,
}

thread_local! {
    static IS_BATCHING: Cell<bool> = const { Cell::new(false) };
    static SPARES: [SpareReferences; SPARE_SLOTS] =
        const { [const { SpareReferences { buffer: Cell::new(None), count: Cell::new(0) } }; SPARE_SLOTS] };
    #[expect(clippy::vec_box, reason = "the allocations are what is kept")]
    static FREE_HEADERS: RefCell<Vec<Box<CountedBuffer>>> = const { RefCell::new(Vec::new()) };
}

/// An immutable part of a shared buffer.
pub struct SharedBytes {
    buffer: NonNull<CountedBuffer>,
    /// These two describe a part of the buffer's bytes.
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: The bytes are immutable and `Bytes` is `Send` and `Sync`. The count is atomic, and a thread touches only its
// own spare references.
unsafe impl Send for SharedBytes {}
// SAFETY: As for `Send`.
unsafe impl Sync for SharedBytes {}

impl SharedBytes {
    /// The bytes of one read, which may hold many messages.
    pub fn received(bytes: Bytes) -> Self {
        let counted = CountedBuffer { references: AtomicUsize::new(1), is_receive_buffer: true, bytes };
        Self::of(match FREE_HEADERS.with_borrow_mut(Vec::pop) {
            Some(mut header) => {
                *header = counted;
                header
            }
            None => Box::new(counted),
        })
    }

    fn of(buffer: Box<CountedBuffer>) -> Self {
        let buffer = Box::leak(buffer);
        let (start, len) = (NonNull::from(&*buffer.bytes).cast(), buffer.bytes.len());
        Self { buffer: buffer.into(), start, len }
    }

    #[inline(always)]
    pub fn slice(&self, range: Range<usize>) -> Self {
        let part = &self[range];
        add_reference(self.buffer);
        Self { buffer: self.buffer, start: NonNull::from(part).cast(), len: part.len() }
    }

    /// The bytes from `start` on, without a copy.
    pub fn to_bytes_from(&self, start: usize) -> Bytes {
        // SAFETY: This value's reference keeps the buffer alive.
        unsafe { self.buffer.as_ref() }.bytes.slice_ref(&self[start..])
    }
}

/// The bytes of a single message.
impl From<Bytes> for SharedBytes {
    fn from(bytes: Bytes) -> Self {
        Self::of(Box::new(CountedBuffer { references: AtomicUsize::new(1), is_receive_buffer: false, bytes }))
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: This is a part of the buffer's `Bytes`, which never change or move while this value has its reference.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl Clone for SharedBytes {
    #[inline(always)]
    fn clone(&self) -> Self {
        add_reference(self.buffer);
        Self { buffer: self.buffer, start: self.start, len: self.len }
    }
}

impl Drop for SharedBytes {
    #[inline(always)]
    fn drop(&mut self) {
        let buffer = self.buffer;
        with_spares(buffer, |spares| match spares.buffer.get() == Some(buffer) {
            true => spares.count.set(spares.count.get() + 1),
            false => keep_or_release(spares, buffer),
        });
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_bytes_from(0).fmt(f)
    }
}

/// While this exists, its thread may keep spare references. They keep their buffers alive until it is dropped.
pub struct CountingBatch(PhantomData<*const ()>);

impl CountingBatch {
    pub fn begin() -> Self {
        IS_BATCHING.set(true);
        Self(PhantomData)
    }
}

impl Drop for CountingBatch {
    fn drop(&mut self) {
        IS_BATCHING.set(false);
        SPARES.with(|all| all.iter().for_each(|spares| spares.replace(None, 0)));
    }
}

impl SpareReferences {
    /// Takes over `count` references to `buffer`, and releases those that it had.
    #[inline]
    fn replace(&self, buffer: Option<NonNull<CountedBuffer>>, count: usize) {
        if let (Some(former), count) = (self.buffer.replace(buffer), self.count.replace(count)) {
            release(former, count);
        }
    }
}

/// Calls `change` with the only slot that can have spare references to `buffer`.
#[inline(always)]
fn with_spares(buffer: NonNull<CountedBuffer>, change: impl FnOnce(&SpareReferences)) {
    SPARES.with(|all| change(&all[buffer.addr().get() / size_of::<CountedBuffer>().next_power_of_two() % SPARE_SLOTS]));
}

/// The caller has a reference to `buffer`, and gets another.
#[inline(always)]
fn add_reference(buffer: NonNull<CountedBuffer>) {
    with_spares(buffer, |spares| match spares.buffer.get() == Some(buffer) && spares.count.get() > 1 {
        true => spares.count.set(spares.count.get() - 1),
        false => add_atomically(spares, buffer),
    });
}

#[cold]
#[inline(never)]
fn add_atomically(spares: &SpareReferences, buffer: NonNull<CountedBuffer>) {
    // SAFETY: The caller's reference keeps the buffer alive.
    let counted = unsafe { buffer.as_ref() };
    let spare = if counted.is_receive_buffer && IS_BATCHING.get() { REFERENCES_AT_ONCE } else { 0 };
    counted.references.fetch_add(1 + spare, Ordering::Relaxed);
    if spare > 0 {
        spares.replace(Some(buffer), spare);
    }
}

/// Takes over the caller's reference to `buffer`.
#[cold]
#[inline(never)]
fn keep_or_release(spares: &SpareReferences, buffer: NonNull<CountedBuffer>) {
    // SAFETY: The caller's reference keeps the buffer alive.
    if unsafe { buffer.as_ref() }.is_receive_buffer && IS_BATCHING.get() {
        spares.replace(Some(buffer), 1);
    } else {
        release(buffer, 1);
    }
}

/// Gives up `count` references that the caller has, and frees the buffer if they were the last.
fn release(buffer: NonNull<CountedBuffer>, count: usize) {
    // SAFETY: The caller's references keep the buffer alive.
    let references = unsafe { &buffer.as_ref().references };
    if references.load(Ordering::Acquire) != count && references.fetch_sub(count, Ordering::AcqRel) != count {
        return;
    }
    // SAFETY: The pointer is from a `Box`, and nothing else refers to it. Acquiring the count has ordered every other
    // thread's last use before this.
    let mut header = unsafe { Box::from_raw(buffer.as_ptr()) };
    if header.is_receive_buffer {
        header.bytes = Bytes::new();
        // A thread that is ending keeps nothing.
        let _ = FREE_HEADERS.try_with(|free| {
            if free.borrow().len() < KEPT_HEADERS {
                free.borrow_mut().push(header);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_buffer_is_freed_when_its_last_part_and_the_batch_have_gone() {
        let buffer = Bytes::copy_from_slice(b"firstsecond");
        let batch = CountingBatch::begin();
        let read = SharedBytes::received(buffer.clone());
        let parts = vec![read.slice(5..11); 3 * REFERENCES_AT_ONCE];
        let kept = parts[0].clone();
        drop((read, parts, batch));
        assert_eq!((&*kept, &*kept.to_bytes_from(3)), (&b"second"[..], &b"ond"[..]));
        assert!(!buffer.is_unique());
        drop(kept);
        assert!(buffer.is_unique());
    }

    #[test]
    fn parts_that_cross_between_threads_keep_their_bytes_and_are_all_released() {
        let buffers = Vec::from_iter((0..=255).map(|byte| Bytes::from(vec![byte; 100])));
        let (sender, parts) = mpsc::channel::<(u8, SharedBytes)>();
        let pass_on = |seed, parts: &mut dyn Iterator<Item = (u8, SharedBytes)>, last: &dyn Fn(u8, SharedBytes)| {
            let (mut random, mut held, mut batch) = (fastrand::Rng::with_seed(seed), Vec::new(), None);
            for (byte, part) in parts {
                held.extend([(byte, part.slice(0..part.len() - 1)), (byte, part)]);
                while held.len() > random.usize(..40) {
                    let (byte, part) = held.swap_remove(random.usize(..held.len()));
                    last(byte, part);
                }
                if random.u8(..) < 8 && batch.take().is_none() {
                    batch = Some(CountingBatch::begin());
                }
            }
        };
        std::thread::scope(|scope| {
            let check = |byte, part: SharedBytes| assert!(part.iter().all(|found| *found == byte));
            scope.spawn(move || pass_on(1, &mut parts.iter(), &check));
            let reads = buffers.iter().cycle().take(10_000).map(|it| (it[0], SharedBytes::received(it.clone())));
            let mut parts = reads.flat_map(|(byte, read)| [(byte, read.slice(0..50)), (byte, read)]);
            pass_on(2, &mut parts, &move |byte, part| sender.send((byte, part)).unwrap());
        });
        assert!(buffers.iter().all(Bytes::is_unique));
    }
}
