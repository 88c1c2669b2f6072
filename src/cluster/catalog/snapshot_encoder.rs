//! Encodes a snapshot of the catalog in steps, while the catalog goes on changing.
//!
//! Bindings may be millions, too many even to list in one turn. So a list of them is kept up to date, and a binding
//! that is removed before its turn has come is still encoded.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::catalog::{Binding, Catalog, CatalogSnapshot, Definition, Effect, QueueHosts};
use crate::cluster::encoding::encode_into;
use crate::collections::{ChunkedMap, GradualMap};
use crate::id::QueueId;

/// The snapshot that is under way. Its bytes are those of a [`CatalogSnapshot`], and then `ending`.
struct SnapshotDraft {
    bytes: Vec<u8>,
    hosts: std::vec::IntoIter<(QueueId, QueueHosts)>,
    /// The number of definitions, until that number has been encoded, which is after the last of the hosts.
    definition_count: Option<usize>,
    definitions: VecDeque<Definition>,
    /// The keys of the listed bindings that have yet to be encoded.
    bindings: Range<u64>,
    ending: Vec<u8>,
}

/// The bytes of a snapshot after a step of encoding.
pub enum EncodedSnapshot<'a> {
    SoFar(&'a [u8]),
    Whole(Vec<u8>),
}

/// Lists the catalog's bindings, and encodes one snapshot at a time.
#[derive(Default)]
pub struct SnapshotEncoder {
    bindings: ChunkedMap<Arc<Binding>>,
    /// The keys in `bindings`, by the binding's address, since an equal binding may be added before the removal of the
    /// first is reported.
    keys: GradualMap<usize, u64>,
    next_key: u64,
    draft: Option<SnapshotDraft>,
}

impl SnapshotEncoder {
    /// `catalog` must need no sweep.
    pub fn of(catalog: &Catalog) -> Self {
        let mut encoder = Self::default();
        for binding in catalog.bindings() {
            encoder.add(binding);
        }
        encoder
    }

    /// Must be shown every effect of the catalog's changes and sweeps.
    pub fn follow(&mut self, effects: &[Effect]) {
        for effect in effects {
            match effect {
                Effect::Added(Definition::Binding(binding)) => self.add(binding),
                Effect::Removed(Definition::Binding(binding)) => self.remove(binding),
                _ => {}
            }
        }
    }

    fn add(&mut self, binding: &Arc<Binding>) {
        self.keys.insert(Arc::as_ptr(binding).addr(), self.next_key);
        self.bindings.push(self.next_key, binding.clone());
        self.next_key += 1;
    }

    fn remove(&mut self, binding: &Arc<Binding>) {
        let key = self.keys.remove(&Arc::as_ptr(binding).addr()).expect("only a listed binding is removed");
        self.bindings.remove(key);
        if let Some(draft) = self.draft.as_mut().filter(|draft| draft.bindings.contains(&key)) {
            draft.definitions.push_back(Definition::Binding(binding.clone()));
        }
    }

    /// `image` lacks only the bindings, and its catalog must need no sweep. Room for `expected_bytes` is reserved.
    pub fn begin(&mut self, image: CatalogSnapshot, ending: Vec<u8>, expected_bytes: usize) {
        let mut bytes = Vec::with_capacity(expected_bytes);
        encode_into(&image.next_queue_id, &mut bytes);
        encode_into(&image.members, &mut bytes);
        encode_into(&image.hosts.len(), &mut bytes);
        self.draft = Some(SnapshotDraft {
            bytes,
            hosts: image.hosts.into_iter(),
            definition_count: Some(image.definitions.len() + self.bindings.len()),
            definitions: image.definitions.into(),
            bindings: 0..self.next_key,
            ending,
        });
    }

    /// Encodes at most `most` items, and counts them down. `None` if no snapshot has been begun.
    pub fn step(&mut self, most: &mut usize) -> Option<EncodedSnapshot<'_>> {
        let draft = self.draft.as_mut()?;
        let mut listed = self.bindings.iter_mut_from(draft.bindings.start);
        while *most > 0 {
            *most -= 1;
            if let Some(hosts) = draft.hosts.next() {
                encode_into(&hosts, &mut draft.bytes);
            } else if let Some(count) = draft.definition_count.take() {
                encode_into(&count, &mut draft.bytes);
            } else if let Some(definition) = draft.definitions.pop_front() {
                encode_into(&definition, &mut draft.bytes);
            } else if let Some((key, binding)) = listed.next().filter(|(key, _)| draft.bindings.contains(key)) {
                encode_into(&Definition::Binding(binding.clone()), &mut draft.bytes);
                draft.bindings.start = key + 1;
            } else {
                let SnapshotDraft { mut bytes, ending, .. } = self.draft.take()?;
                bytes.extend(ending);
                return Some(EncodedSnapshot::Whole(bytes));
            }
        }
        self.draft.as_ref().map(|draft| EncodedSnapshot::SoFar(&draft.bytes))
    }
}

#[cfg(test)]
mod tests {
    use foldhash::HashSet;

    use super::*;
    use crate::catalog::{Change, Destination};
    use crate::cluster::encoding::decode;
    use wire::value::Table;

    fn binding(number: usize) -> Arc<Binding> {
        let destination = Destination::Exchange("amq.topic".into());
        let key = number.to_string();
        Binding::new("/".into(), "amq.direct".into(), destination, key.as_str().into(), Table::EMPTY).into()
    }

    #[test]
    fn a_snapshot_has_the_catalog_as_it_was_at_its_beginning() {
        let mut catalog = Catalog::new(1, 1);
        assert!(Definition::defaults().iter().all(|definition| catalog.restore(definition)));
        assert!((0..300).all(|number| catalog.restore(&Definition::Binding(binding(number)))));
        let mut encoder = SnapshotEncoder::of(&catalog);
        let before = Vec::from_iter(catalog.definitions());
        encoder.begin(catalog.snapshot_without_bindings(), Vec::new(), 0);

        let mut random = fastrand::Rng::with_seed(1);
        let bytes = loop {
            let unbind = Change::Unbind { binding: binding(random.usize(..400)), by: None };
            for change in [unbind, Change::Bind { binding: binding(random.usize(..400)), by: None }] {
                encoder.follow(&catalog.apply(&change).unwrap().1);
            }
            if let EncodedSnapshot::Whole(bytes) = encoder.step(&mut 2).unwrap() {
                break bytes;
            }
        };
        let definitions = decode::<CatalogSnapshot>(&bytes).unwrap().definitions;
        assert_eq!(definitions.len(), before.len());
        assert_eq!(HashSet::from_iter(definitions), HashSet::from_iter(before));
    }
}
