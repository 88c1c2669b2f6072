//! Most sessions either publish or consume, so each of the two sides is allocated only when it is first used.

use crate::id::SessionId;
use crate::statistics::{Meter, MeterTargets};

/// The publishing or the consuming side of a session.
pub trait SessionSide {
    fn new(session: SessionId, meter: Meter) -> Self;

    /// The session has moved to another shard.
    fn move_to(&mut self, session: SessionId, meter: Meter);
}

/// A side of a session, or what it takes to make it.
#[derive(Debug)]
pub enum OnFirstUse<T> {
    Unused(SessionId, MeterTargets),
    Used(Box<T>),
}

impl<T: SessionSide> OnFirstUse<T> {
    #[inline(always)]
    pub fn get(&mut self) -> &mut T {
        if let Self::Unused(..) = self {
            self.allocate();
        }
        self.used_mut().expect("it has just been allocated")
    }

    #[cold]
    fn allocate(&mut self) {
        if let Self::Unused(session, targets) = self {
            *self = Self::Used(T::new(*session, Meter::new(targets.clone())).into());
        }
    }

    #[inline(always)]
    pub fn used(&self) -> Option<&T> {
        if let Self::Used(side) = self { Some(side) } else { None }
    }

    #[inline(always)]
    pub fn used_mut(&mut self) -> Option<&mut T> {
        if let Self::Used(side) = self { Some(side) } else { None }
    }

    /// Calls `read` with the side, or with a new one that is not kept.
    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        match self {
            Self::Unused(session, targets) => read(&T::new(*session, Meter::new(targets.clone()))),
            Self::Used(side) => read(side),
        }
    }

    pub fn move_to(&mut self, session: SessionId, targets: MeterTargets) {
        match self {
            Self::Unused(..) => *self = Self::Unused(session, targets),
            Self::Used(side) => side.move_to(session, Meter::new(targets)),
        }
    }
}
