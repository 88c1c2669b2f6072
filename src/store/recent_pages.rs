//! The index pages that have been read last.
//!
//! A lane of large records takes many fetches for one page. Reading the page again each time would come between the reads
//! of the records, and the kernel would then not see that those are sequential.

use std::collections::VecDeque;

use super::lane::IndexPage;

const PAGES: usize = 8;

/// A page's segment, and its offset there.
type PagePlace = (u64, u32);

#[derive(Default)]
pub struct RecentPages(VecDeque<(PagePlace, Box<[u8]>)>);

impl RecentPages {
    pub fn get(&self, page: IndexPage) -> Option<&[u8]> {
        self.0.iter().find(|(place, _)| *place == (page.segment, page.extent.offset)).map(|(_, bytes)| &**bytes)
    }

    pub fn insert(&mut self, page: IndexPage, bytes: &[u8]) {
        self.0.truncate(PAGES - 1);
        self.0.push_front(((page.segment, page.extent.offset), bytes.into()));
    }

    /// Must be called when a compaction replaces a segment, whose pages then have other contents.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
