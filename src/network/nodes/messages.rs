//! What two nodes say after the handshake: why one has dialled, and the other's answer.
//!
//! These types are sent as JSON, so the names of their variants and fields are a part of the protocol.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::catalog::{FormatLevel, Members};
use crate::cluster::{PeerIntroduction, TrafficClass, format};
use crate::id::{Name, NodeId};
use crate::management::ForwardedRequest;

/// A member, as it introduces itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberIdentity {
    pub cluster: u64,
    pub name: Name,
    pub address: String,
    #[serde(with = "format")]
    pub member: PeerIntroduction,
}

/// What a node that is in no cluster tells another, so that only one of them founds a cluster.
#[derive(Debug, Serialize, Deserialize)]
pub struct NewNodeReport {
    pub name: Name,
    /// The nodes that have dialled this one, with their addresses.
    pub callers: BTreeMap<Name, String>,
    /// How many nodes this one expects a new cluster to have.
    pub cluster_size: usize,
}

/// Why a node has dialled another.
#[derive(Debug, Serialize, Deserialize)]
pub enum DialPurpose {
    /// The dialler is in no cluster, and asks to join.
    Enrol {
        name: Name,
        address: String,
        disk: u64,
        has_data: bool,
        #[serde(with = "format")]
        level: FormatLevel,
    },
    /// The dialler will send packets of this class. The id is that of the member which it means to reach.
    Link(MemberIdentity, NodeId, TrafficClass),
    /// The dialler forwards a request of the management API to the member with this id.
    Ask(MemberIdentity, NodeId, ForwardedRequest),
}

/// The answer to a [`DialPurpose`].
#[derive(Debug, Serialize, Deserialize)]
pub enum DialResponse {
    Welcome,
    /// The status of the answer, and the length of its body, which follows.
    Answered(u16, u64),
    /// This node is in no cluster either.
    Undecided {
        has_data: bool,
        /// Only a node that uses peer discovery sends this.
        report: Option<NewNodeReport>,
    },
    Admitted {
        cluster: u64,
        #[serde(with = "format")]
        members: Members,
    },
    /// A refusal for a reason that may pass.
    NotNow(String),
    /// A refusal for good: the dialler must stop.
    Never(String),
    /// The dialler has an older data directory than this node has seen it with.
    OlderCopy,
}
