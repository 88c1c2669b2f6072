//! Counts the changes by which a connection saves its messages in flight and its retained messages in the catalog.
//!
//! One such change is open at a time, and covers all that was asked for before it began. So the slower the disk is, the
//! more each sync covers.

/// Says which save something waits for.
#[derive(Clone, Copy, Debug, Default)]
pub struct SaveNumber(u64);

#[derive(Debug, Default)]
pub struct Saves {
    finished: u64,
    is_open: bool,
    is_requested: bool,
    /// Whether another connection may take the session up. If not, what is in flight is never saved.
    pub keeps_in_flight: bool,
    has_in_flight_changed: bool,
    is_given_up: bool,
}

impl Saves {
    pub fn request(&mut self) -> SaveNumber {
        self.is_requested = !self.is_given_up;
        SaveNumber(self.finished + 1 + u64::from(self.is_open))
    }

    /// Returns a save that has finished if the session needs none.
    pub fn request_for_in_flight(&mut self) -> SaveNumber {
        self.has_in_flight_changed = self.keeps_in_flight;
        if self.keeps_in_flight { self.request() } else { SaveNumber::default() }
    }

    #[inline]
    pub fn has_finished(&self, save: SaveNumber) -> bool {
        save.0 <= self.finished
    }

    pub fn is_last_finished(&self, save: SaveNumber) -> bool {
        save.0 == self.finished
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.is_requested && !self.is_open
    }

    pub fn are_all_finished(&self) -> bool {
        !self.is_requested && !self.is_open
    }

    /// Returns whether this save must include what is in flight.
    pub fn begin(&mut self) -> bool {
        (self.is_open, self.is_requested) = (true, false);
        std::mem::take(&mut self.has_in_flight_changed)
    }

    pub fn finish(&mut self) {
        self.is_open = false;
        self.finished += u64::from(!self.is_given_up);
    }

    /// No save finishes or begins from now on, so whatever waits for one is never done.
    pub fn give_up(&mut self) {
        (self.is_given_up, self.is_requested) = (true, false);
    }
}
