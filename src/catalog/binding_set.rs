//! The bindings from one exchange to one destination.

use std::sync::Arc;

use super::Binding;
use crate::collections::GradualSet;

/// The bindings from one exchange to one destination. It is never empty. Most pairs have one binding, which then needs
/// no table.
pub(super) enum BindingSet {
    One(Arc<Binding>),
    Many(Box<GradualSet<Arc<Binding>>>),
}

impl BindingSet {
    pub fn len(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Many(all) => all.len(),
        }
    }

    pub fn get(&self, like: &Binding) -> Option<&Arc<Binding>> {
        match self {
            Self::One(only) => (**only == *like).then_some(only),
            Self::Many(all) => all.get(like),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Binding>> {
        let (one, many) = match self {
            Self::One(only) => (Some(only), None),
            Self::Many(all) => (None, Some(all.iter())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub fn into_iter(self) -> impl Iterator<Item = Arc<Binding>> + Send + Sync {
        let (one, many) = match self {
            Self::One(only) => (Some(only), None),
            Self::Many(all) => (None, Some(*all)),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    /// Adds a binding that is not in the set yet.
    pub fn add(&mut self, binding: Arc<Binding>) {
        debug_assert!(self.get(&binding).is_none(), "a binding is added only once");
        match self {
            Self::One(first) => *self = Self::Many(Box::new(GradualSet::from_iter([first.clone(), binding]))),
            Self::Many(all) => _ = all.insert(binding),
        }
    }

    /// Removes a binding that is in the set, unless it is the last. Returns `true` if it is the last, and the caller
    /// must then drop the whole set.
    pub fn remove_unless_last(&mut self, binding: &Binding) -> bool {
        debug_assert!(self.get(binding).is_some(), "only a binding in the set is removed");
        match self {
            Self::Many(all) if all.len() > 1 => !all.remove(binding),
            _ => true,
        }
    }
}
