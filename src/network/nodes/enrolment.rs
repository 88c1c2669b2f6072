//! How a node without an identity gets one: a member of a cluster has it admitted, or it founds a cluster itself.
//!
//! Among nodes that are all new, the founder is the one that has data, or else the first by name. It begins as the only
//! member, and the others join it as any later node would.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::handshake::{self, PeerCredentials};
use super::messages::{DialPurpose, DialResponse};
use super::peer_directory::{PeerDirectory, older_version};
use crate::catalog::{Change, ClusterChange, FormatLevel, Members};
use crate::command::{Answer, Callback};
use crate::id::{Name, ShardId};
use crate::shard::Identity;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// After this long, the first node by name founds the cluster with a majority of its peers.
const WAIT_FOR_ALL: Duration = Duration::from_secs(5);
/// An admission may have to wait for the lease of a node that is down.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);
const NO_MAJORITY: &str = "the cluster has no majority just now";

/// A node that is in no cluster yet, and asks its configured peers to admit it.
pub struct JoiningNode<'a> {
    pub name: Name,
    pub address: String,
    pub has_data: bool,
    /// The names and addresses of the configured peers, without this node.
    pub peers: Vec<(Name, String)>,
    pub credentials: &'a PeerCredentials,
}

impl JoiningNode<'_> {
    /// Asks the peers again and again, until this node is admitted, founds a cluster or is refused for good.
    pub async fn enrol(&self) -> Result<Identity, String> {
        let disk = random()?;
        let began = Instant::now();
        let mut failures = BTreeMap::new();
        let name = self.name.clone();
        let address = self.address.clone();
        let has_data = self.has_data;
        let purpose = DialPurpose::Enrol { name, address, disk, has_data, level: FormatLevel::LATEST };
        let mut has_met_member = false;
        loop {
            let mut undecided = BTreeMap::from([(&self.name, self.has_data)]);
            let mut pause = RETRY_PAUSE;
            for (peer, address) in &self.peers {
                let ask = async { handshake::receive(&mut self.credentials.dial(address, &purpose).await?).await };
                let failure =
                    match tokio::time::timeout(ADMISSION_TIMEOUT, ask).await.unwrap_or_else(|late| Err(late.into())) {
                        Ok(DialResponse::Admitted { cluster, members }) => {
                            return self.identity(cluster, members, ClusterEntry::Joined);
                        }
                        Ok(DialResponse::Never(reason)) => return Err(reason),
                        Ok(DialResponse::Undecided { has_data }) => {
                            undecided.insert(peer, has_data);
                            continue;
                        }
                        Ok(response) => {
                            has_met_member = true;
                            if let DialResponse::NotNow(reason) = response {
                                reason
                            } else {
                                format!("it has answered {response:?}")
                            }
                        }
                        Err(error) => {
                            pause = pause.max(handshake::pause_after(&error));
                            error.to_string()
                        }
                    };
                if failures.insert(peer, failure.clone()).as_ref() != Some(&failure) {
                    tracing::warn!(node = ?peer, reason = failure, "waiting to join the cluster");
                }
            }
            if !has_met_member && self.should_found(&undecided, began.elapsed() > WAIT_FOR_ALL)? {
                let mut members = Members::default();
                members.add(self.name.clone(), self.address.clone(), disk);
                return self.identity(random()?, members, ClusterEntry::Founded);
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// `undecided` has this node and the peers that have answered, each with whether it has data.
    fn should_found(&self, undecided: &BTreeMap<&Name, bool>, has_waited: bool) -> Result<bool, String> {
        let with_data = Vec::from_iter(undecided.iter().filter(|(_, has_data)| **has_data).map(|(name, _)| *name));
        let is_first = self.peers.iter().all(|(peer, _)| self.name < *peer);
        let all = self.peers.len() + 1;
        match with_data[..] {
            [first, _, ..] if self.has_data && *first != self.name => Err(has_data_of_its_own(&self.name)),
            [founder, ..] if undecided.len() == all => Ok(*founder == self.name),
            [founder, ..] if *founder != self.name => Ok(false),
            _ => Ok(is_first && (undecided.len() == all || has_waited && 2 * undecided.len() > all)),
        }
    }

    fn identity(&self, cluster: u64, members: Members, entry: ClusterEntry) -> Result<Identity, String> {
        let is_founder = entry == ClusterEntry::Founded;
        let node = members.find(&self.name).ok_or("this node was removed as soon as it had joined")?;
        tracing::info!(id = node.0, "{}", if is_founder { "founded a cluster" } else { "joined a cluster" });
        Ok(Identity::new(cluster, node, self.name.clone(), is_founder, members))
    }
}

/// How a node has come to be in its cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ClusterEntry {
    Founded,
    Joined,
}

/// Answers a node that asks this member to join, and has the catalog admit the node if it may.
pub async fn admit(
    name: Name,
    address: String,
    disk: u64,
    level: FormatLevel,
    directory: &PeerDirectory,
) -> DialResponse {
    if directory.is_running(&name) {
        return DialResponse::NotNow(format!("a member named {name} is running"));
    }
    let asked_name = name.clone();
    let refusal = directory.ask_catalog(move |shard| {
        let membership = shard.catalog().membership()?;
        let has_lease = shard.cluster_status()?.has_lease;
        let reason = match membership.check_admission(&asked_name, disk) {
            Err(refusal) => refusal.reason.into(),
            Ok(()) if level < membership.level() => older_version(&asked_name, membership.level()),
            Ok(()) if has_lease => return None,
            Ok(()) => NO_MAJORITY.into(),
        };
        // Without a lease, this node's catalog may be out of date.
        Some(if has_lease { DialResponse::Never(reason) } else { DialResponse::NotNow(reason) })
    });
    if let Some(response) = refusal.await.unwrap_or(Some(DialResponse::NotNow("it is stopping".into()))) {
        return response;
    }
    let (tell, told) = oneshot::channel();
    let shards = directory.shards.clone();
    let cluster = directory.member_identity.cluster;
    let change = Change::Cluster(ClusterChange::Admit { name, address, disk });
    let conclude = move |answer| match answer {
        Answer::Refused(refusal) => _ = tell.send(DialResponse::NotNow(refusal.reason.into())),
        _ => shards.operate(ShardId::WRITER, move |shard| {
            let members =
                shard.catalog().membership().map(|membership| membership.members().clone()).unwrap_or_default();
            _ = tell.send(DialResponse::Admitted { cluster, members });
        }),
    };
    directory.shards.operate(ShardId::WRITER, |mut shard| shard.propose(change, Callback::new(conclude)));
    let response =
        tokio::time::timeout(ADMISSION_TIMEOUT - handshake::HANDSHAKE_TIMEOUT, told).await.ok().and_then(Result::ok);
    response.unwrap_or_else(|| DialResponse::NotNow(NO_MAJORITY.into()))
}

pub fn has_data_of_its_own(name: &Name) -> String {
    format!(
        "{name} has data of its own, and so can only found a cluster: start it first, beside nodes whose data directories are empty"
    )
}

fn random() -> Result<u64, String> {
    getrandom::u64().map_err(|error| format!("cannot make an id: {error}"))
}
