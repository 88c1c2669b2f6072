//! A part of a larger value that is often not needed, and then takes only one word.

/// A `T` that is allocated when it is first asked for, with its default value.
#[derive(Debug, PartialEq, Eq)]
pub struct LazyBox<T>(Option<Box<T>>);

impl<T> Default for LazyBox<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> From<T> for LazyBox<T> {
    fn from(value: T) -> Self {
        Self(Some(value.into()))
    }
}

impl<T: Default> LazyBox<T> {
    #[inline(always)]
    pub fn get(&mut self) -> &mut T {
        self.0.get_or_insert_with(allocate)
    }

    #[inline(always)]
    pub fn existing(&self) -> Option<&T> {
        self.0.as_deref()
    }

    #[inline(always)]
    pub fn existing_mut(&mut self) -> Option<&mut T> {
        self.0.as_deref_mut()
    }

    /// Leaves the box unallocated.
    pub fn take(&mut self) -> T {
        self.0.take().map(|value| *value).unwrap_or_default()
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }
}

#[cold]
fn allocate<T: Default>() -> Box<T> {
    Box::default()
}
