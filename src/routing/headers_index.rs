//! Finds the few bindings of a headers exchange that a message may match, without testing the others.
//!
//! A *clause* is a list of conditions that must all hold. A binding with `all` is one clause, and one with `any` has a
//! clause for each condition. Clauses that look at the same headers share a *shape*. For each shape that may fit a
//! message, the message's values are hashed, and that hash leads to the bindings which want those values.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use smallvec::SmallVec;
use wire::value::Value;

/// A header's name and its value, in a binding or in a message.
pub type HeaderField<'a> = (&'a [u8], Value<'a>);

/// The names that a clause looks at, each with whether its value counts. A void value asks only for the header's presence.
type ClauseShape = Arc<[(Box<[u8]>, bool)]>;

struct ShapeUse {
    clauses: usize,
    /// The position of the name under which the shape is listed.
    listed_under: usize,
}

#[derive(Default)]
pub struct HeadersIndex {
    hasher: RandomState,
    shapes: HashMap<ClauseShape, ShapeUse>,
    /// Each shape is listed under just one of its names, since a message must have all of them.
    shapes_by_name: HashMap<Box<[u8]>, IndexSet<ClauseShape, RandomState>>,
    /// The hash of each clause, with the number of its binding.
    clauses: BTreeSet<(u64, usize)>,
}

impl HeadersIndex {
    pub fn add(&mut self, clause: &[HeaderField<'_>], binding: usize) {
        self.clauses.insert((self.hash_of_clause(clause), binding));
        let shape = shape_of(clause);
        if let Some(known) = self.shapes.get_mut(&shape) {
            known.clauses += 1;
            return;
        }
        let listed = |position: &usize| self.shapes_by_name.get(&shape[*position].0).map_or(0, IndexSet::len);
        if let Some(listed_under) = (0..shape.len()).min_by_key(listed) {
            self.shapes_by_name.entry(shape[listed_under].0.clone()).or_default().insert(shape.clone());
            self.shapes.insert(shape, ShapeUse { clauses: 1, listed_under });
        }
    }

    pub fn remove(&mut self, clause: &[HeaderField<'_>], binding: usize) {
        self.clauses.remove(&(self.hash_of_clause(clause), binding));
        let shape = shape_of(clause);
        // The empty clause has no shape.
        let Some(known) = self.shapes.get_mut(&shape) else { return };
        known.clauses -= 1;
        if known.clauses == 0 {
            let name = &shape[known.listed_under].0;
            self.shapes.remove(&shape);
            let listed = self.shapes_by_name.get_mut(name).expect("every shape is listed");
            listed.swap_remove(&shape);
            if listed.is_empty() {
                self.shapes_by_name.remove(name);
            }
        }
    }

    /// Every binding that matches, and rarely one that does not, in rising order, with the number of shapes that were
    /// tried. `headers` must be sorted by name, and have each name once.
    pub fn candidates(&self, headers: &[HeaderField<'_>]) -> (SmallVec<[usize; 8]>, usize) {
        // A message's timestamp is compared in milliseconds.
        let values =
            SmallVec::<[u64; 16]>::from_iter(headers.iter().map(|(_, value)| self.hash_of_value(*value, 1000)));
        let hash_for = |shape: &ClauseShape| {
            let mut hasher = self.hasher.build_hasher();
            for (name, has_value) in shape.iter() {
                let position = headers.binary_search_by(|(found, _)| (*found).cmp(name)).ok()?;
                (&**name, has_value.then_some(values[position])).hash(&mut hasher);
            }
            Some(hasher.finish())
        };
        let shapes = headers.iter().filter_map(|(name, _)| self.shapes_by_name.get(*name)).flatten();
        let mut tried = 0;
        let hashes = shapes.inspect(|_| tried += 1).filter_map(hash_for).chain([self.hash_of_clause(&[])]);
        let clauses = hashes.flat_map(|hash| self.clauses.range((hash, 0)..=(hash, usize::MAX)));
        let mut bindings = SmallVec::from_iter(clauses.map(|(_, binding)| *binding));
        bindings.sort_unstable();
        bindings.dedup();
        (bindings, tried)
    }

    fn hash_of_clause(&self, clause: &[HeaderField<'_>]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        for (name, value) in clause {
            (*name, (*value != Value::Void).then(|| self.hash_of_value(*value, 1))).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Values that match have the same hash, whatever their wire types. Arrays and tables all share one.
    fn hash_of_value(&self, value: Value<'_>, per_second: i128) -> u64 {
        // Adding zero turns -0 into 0.
        let of_float = |number: f64| self.hasher.hash_one((number + 0.0).to_bits());
        match value {
            Value::String(bytes) | Value::Bytes(bytes) => self.hasher.hash_one(bytes),
            Value::Timestamp(seconds) => self.hasher.hash_one(Some(i128::from(seconds) * per_second)),
            Value::Bool(value) => self.hasher.hash_one(value),
            Value::F32(number) => of_float(number.into()),
            Value::F64(number) => of_float(number),
            Value::Decimal { scale, digits } => self.hasher.hash_one((scale, digits)),
            other => self.hasher.hash_one(other.as_integer().map(i128::from)),
        }
    }
}

fn shape_of(clause: &[HeaderField<'_>]) -> ClauseShape {
    clause.iter().map(|(name, value)| (Box::from(*name), *value != Value::Void)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_meets_only_its_own_binding_among_many_and_removal_leaves_nothing() {
        let names = Vec::from_iter((0..900).map(|number| format!("z{number}")));
        let clause = |number: usize| {
            let (column, row) = (Value::I64(number as i64 % 30), Value::I64(number as i64 / 30));
            match number % 2 {
                0 => vec![(&b"column"[..], column), (&b"row"[..], row)],
                _ => vec![(&b"column"[..], column), (names[number].as_bytes(), Value::Void)],
            }
        };
        let mut index = HeadersIndex::default();
        (0..900).for_each(|number| index.add(&clause(number), number));
        assert!(index.shapes_by_name.values().all(|shapes| shapes.len() == 1));
        (0..900).for_each(|number| assert_eq!(index.candidates(&clause(number)).0[..], [number]));
        (0..900).for_each(|number| index.remove(&clause(number), number));
        assert!(index.shapes.is_empty() && index.shapes_by_name.is_empty() && index.clauses.is_empty());
    }
}
