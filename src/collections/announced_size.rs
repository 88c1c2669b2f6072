//! Grows a buffer whose final size a client has announced.

/// Makes room for `more` bytes. Memory is reserved towards `final_size` only in proportion to what has arrived, so that
/// announcing a large size costs nothing. The buffer grows eightfold each time, so it leaves few smaller ones behind, and
/// it ends at exactly the announced size.
#[inline]
pub fn reserve_towards(buffer: &mut Vec<u8>, more: usize, final_size: usize) {
    let needed = buffer.len() + more;
    if needed > buffer.capacity() {
        let mut size = final_size.max(needed);
        while size / 8 >= needed.max(64) {
            size /= 8;
        }
        buffer.reserve_exact(size - buffer.len());
    }
}
