//! What two nodes say after the handshake: why one has dialled, and the other's answer.

use serde::{Deserialize, Serialize};

use crate::catalog::{FormatLevel, Members};
use crate::cluster::{PeerIntroduction, TrafficClass, format};
use crate::id::{Name, NodeId};
use crate::management::ForwardedRequest;

/// A member, as it introduces itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub cluster: u64,
    pub name: Name,
    pub address: String,
    #[serde(with = "format")]
    pub member: PeerIntroduction,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Purpose {
    Enrol {
        name: Name,
        address: String,
        disk: u64,
        has_data: bool,
        #[serde(with = "format")]
        level: FormatLevel,
    },
    /// Each with the member that the dialler means to reach.
    Link(Card, NodeId, TrafficClass),
    Ask(Card, NodeId, ForwardedRequest),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Verdict {
    Welcome,
    /// The status of the answer, and the length of its body, which follows.
    Answered(u16, u64),
    /// This node is in no cluster either.
    Undecided {
        has_data: bool,
    },
    Admitted {
        cluster: u64,
        #[serde(with = "format")]
        members: Members,
    },
    /// It may be otherwise later.
    NotNow(String),
    /// The dialler cannot go on as it is.
    Never(String),
    /// The dialler has an older data directory than this node has seen it with.
    OlderCopy,
}
