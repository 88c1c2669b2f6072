//! Containers whose size a client decides. No single operation on one takes long, not even when the container grows.

mod announced_size;
mod chunked_map;
mod chunked_slab;
mod gather_buffer;
mod lazy_box;
mod timers;

pub use announced_size::reserve_towards;
pub use chunked_map::ChunkedMap;
pub use chunked_slab::ChunkedSlab;
pub use gather_buffer::GatherBuffer;
pub use lazy_box::LazyBox;
pub use timers::Timers;

/// A hash map that grows by moving a few entries with each insert.
pub type GradualMap<K, V> = griddle::HashMap<K, V, foldhash::fast::RandomState>;
pub type GradualSet<T> = griddle::HashSet<T, foldhash::fast::RandomState>;
