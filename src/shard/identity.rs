//! A node's identity in its cluster. The identity is stored in the data directory, so a node that has lost its disk can
//! come back only as a new member.

use std::error::Error;

use serde::{Deserialize, Serialize};

use super::data_directory::DataDirectory;
use super::server::{self, ServerOptions, StartError};
use crate::broker::{self, RecoveredShard};
use crate::catalog::{Definition, FormatLevel, Members};
use crate::cluster::{NodeStart, format};
use crate::id::{Name, NodeId};

/// The contents of `member.json`. The names of the fields are part of the data format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// A number that identifies the node's cluster.
    pub cluster: u64,
    pub node: NodeId,
    pub name: Name,
    /// How many times the node has started as a member.
    pub boot: u64,
    /// How many logs the node had at its last start.
    pub logs: usize,
    pub is_founder: bool,
    /// The cluster's members at the time when the node joined.
    #[serde(with = "format")]
    pub members: Members,
    /// Set if the node must not start with this directory.
    #[serde(rename = "unfit", default, skip_serializing_if = "Option::is_none")]
    pub unusable: Option<UnusableReason>,
}

impl Identity {
    /// The identity of a node that has yet to start as a member.
    pub fn new(cluster: u64, node: NodeId, name: Name, is_founder: bool, members: Members) -> Self {
        Self { cluster, node, name, boot: 0, logs: 0, is_founder, members, unusable: None }
    }
}

/// Why a member must not start with its data directory. In each case the directory may lack what the member has
/// acknowledged to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnusableReason {
    OlderCopy,
    Salvaged,
    HalfRecovered,
}

impl UnusableReason {
    /// The end of a sentence whose subject is the data directory.
    pub fn cause(self) -> &'static str {
        match self {
            Self::OlderCopy => "is an older copy of the one that its cluster last saw",
            Self::Salvaged => "has been salvaged",
            Self::HalfRecovered => "was left by an interrupted `springhare recover`",
        }
    }

    /// A message for the operator, with the cause and the remedy.
    pub fn explain(self, name: &Name) -> String {
        let remedy = match self {
            Self::HalfRecovered => "run that again".into(),
            Self::OlderCopy | Self::Salvaged => format!(
                "start it with its current directory, or run `springhare ctl replace_cluster_node {name}` on another \
                 node and start it with an empty one; if the other nodes are lost, run `springhare recover`"
            ),
        };
        format!("the data directory of {name} {}; {remedy}", self.cause())
    }
}

/// The data directory of a node that is to run in a cluster.
pub struct MemberDirectory {
    pub(super) directory: DataDirectory,
    /// `None` if the node has yet to join a cluster.
    pub identity: Option<Identity>,
    /// Whether the directory was a single node's, and has definitions beyond the initial user and vhost.
    pub has_data: bool,
}

/// Any error that keeps a member from using its data directory.
type DirectoryFailure = Box<dyn Error + Send + Sync>;

impl MemberDirectory {
    pub fn open(options: &ServerOptions) -> Result<Self, StartError> {
        let open = || -> Result<Self, DirectoryFailure> {
            let directory = DataDirectory::open_or_create(&options.data_dir)?;
            let identity = directory.identity()?;
            let mut has_data = false;
            match &identity {
                Some(Identity { name, .. }) if name.as_str() != options.settings.node_name => {
                    return Err(format!("it belongs to the node {name:?}; give that as --node-name").into());
                }
                Some(Identity { name, unusable: Some(reason), .. }) => return Err(reason.explain(name).into()),
                Some(_) => {}
                None => {
                    let is_seed = |definition: &Definition| {
                        options.seed.iter().any(|seed| seed.identity() == definition.identity())
                    };
                    has_data = !server::recover(&directory, options)?[0].catalog().definitions().all(|it| is_seed(&it));
                }
            }
            Ok(Self { directory, identity, has_data })
        };
        open().map_err(|error| StartError::Data(options.data_dir.clone(), error))
    }

    /// Recovers the node's shards. This start is first counted in `identity` and stored, before any other node can hear
    /// of it.
    pub(super) fn recover(
        &self,
        identity: &mut Identity,
        address: &str,
        options: &ServerOptions,
    ) -> Result<Vec<RecoveredShard>, DirectoryFailure> {
        let existing = self.directory.log_count()?.max(identity.logs);
        if options.shards < existing {
            return Err(format!(
                "a member of a cluster cannot have fewer shards than before; give --shards {existing}"
            )
            .into());
        }
        identity.boot += 1;
        self.directory.set_identity(identity)?;
        let founding = (identity.is_founder && identity.logs == 0).then(|| identity.members.clone());
        let start = NodeStart {
            node: identity.node,
            boot: identity.boot,
            token: getrandom::u64().map_err(|error| format!("cannot make a token: {error}"))?,
            level: FormatLevel::LATEST,
            address: address.into(),
            logs: identity.logs,
            founding,
        };
        let recovered_shards =
            broker::recover_member(&mut self.directory.disks(options.shards)?, &start, &options.store)?;
        identity.logs = options.shards;
        self.directory.set_identity(identity)?;
        Ok(recovered_shards)
    }
}
