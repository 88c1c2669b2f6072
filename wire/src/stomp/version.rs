//! The versions of the protocol, and how one is agreed.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V1_0,
    V1_1,
    V1_2,
}

impl Version {
    pub const ALL: [Self; 3] = [Self::V1_0, Self::V1_1, Self::V1_2];

    pub fn name(self) -> &'static str {
        match self {
            Self::V1_0 => "1.0",
            Self::V1_1 => "1.1",
            Self::V1_2 => "1.2",
        }
    }

    /// The highest known version in the value of `accept-version`.
    pub fn highest_in(accepted: &[u8]) -> Option<Self> {
        let named = |name: &[u8]| Self::ALL.into_iter().find(|version| version.name().as_bytes() == name.trim_ascii());
        accepted.split(|byte| *byte == b',').filter_map(named).max()
    }
}
