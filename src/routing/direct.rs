//! The direct exchange: a binding matches the routing key that equals its own.

use std::hash::Hash;

use super::destinations::Destinations;
use crate::collections::GradualMap;

/// The bindings of a direct exchange, by key. Every key has at least one destination.
pub struct DirectBindings<D>(GradualMap<Box<[u8]>, Destinations<D>>);

impl<D: Copy + Eq + Hash> DirectBindings<D> {
    pub fn new() -> Self {
        Self(GradualMap::default())
    }

    pub fn bind(&mut self, key: &[u8], destination: D) {
        self.0.entry(key.into()).or_insert(Destinations::None).add(destination);
    }

    pub fn unbind(&mut self, key: &[u8], destination: D) {
        let Some(destinations) = self.0.get_mut(key) else { return };
        destinations.remove(destination);
        if destinations.is_empty() {
            self.0.remove(key);
        }
    }

    #[inline]
    pub fn route(&self, key: &[u8], visit: &mut impl FnMut(D)) {
        if let Some(destinations) = self.0.get(key) {
            destinations.visit(visit);
        }
    }
}
