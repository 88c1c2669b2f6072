//! The changes of all objects of one kind during one interval of time, packed into a few bytes each.

use std::ops::Range;

use super::difference::Difference;

/// An object is known by a hash of its key, which takes less room than a name or an address.
pub type ObjectHash = u64;

/// The objects that changed in one interval, each with its [`Difference`].
pub struct ChangeInterval {
    /// In the milliseconds of the history's own clock.
    pub time: Range<i64>,
    /// The objects, in ascending order.
    objects: Box<[ObjectHash]>,
    /// Where each object's difference begins in `encoded`.
    starts: Box<[u32]>,
    encoded: Box<[u8]>,
}

impl ChangeInterval {
    /// Several changes of one object are added up.
    pub fn new(time: Range<i64>, mut changes: Vec<(ObjectHash, Difference)>) -> Self {
        changes.sort_by_key(|(object, _)| *object);
        changes.dedup_by(|later, kept| {
            let is_same_object = later.0 == kept.0;
            if is_same_object {
                kept.1.add(&later.1);
            }
            is_same_object
        });
        changes.retain(|(_, difference)| !difference.is_empty());
        let mut starts = Vec::with_capacity(changes.len());
        let mut encoded = Vec::new();
        for (_, difference) in &changes {
            starts.push(encoded.len() as u32);
            postcard::to_io(difference, &mut encoded).expect("a vector takes any bytes");
        }
        let objects = changes.iter().map(|(object, _)| *object).collect();
        Self { time, objects, starts: starts.into(), encoded: encoded.into() }
    }

    /// One interval that covers this one and a later one.
    pub fn joined_with(&self, later: &Self) -> Self {
        Self::new(self.time.start..later.time.end, self.changes().chain(later.changes()).collect())
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.objects) + size_of_val(&*self.starts) + self.encoded.len()
    }

    pub fn difference_of(&self, object: ObjectHash) -> Option<Difference> {
        self.objects.binary_search(&object).ok().map(|place| self.decode(place))
    }

    fn changes(&self) -> impl Iterator<Item = (ObjectHash, Difference)> {
        self.objects.iter().enumerate().map(|(place, object)| (*object, self.decode(place)))
    }

    fn decode(&self, place: usize) -> Difference {
        postcard::from_bytes(&self.encoded[self.starts[place] as usize..]).expect("this interval has encoded it")
    }
}
