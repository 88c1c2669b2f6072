//! How a node without an identity gets one: a member of a cluster has it admitted, or it founds a cluster itself.
//!
//! Among nodes that are all new, the founder is the one that has data, or else the first by name. It begins as the only
//! member, and the others join it as any later node would.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::discovery::PeerDiscovery;
use super::founding::{Callers, FoundingDecision, FoundingRound};
use super::handshake::{self, PeerCredentials};
use super::messages::{DialPurpose, DialResponse, NewNodeReport};
use super::peer_directory::{PeerDirectory, older_version};
use crate::catalog::{Change, ClusterChange, FormatLevel, Members};
use crate::command::{Answer, Callback};
use crate::id::{Name, ShardId};
use crate::shard::Identity;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// Each round of discovery makes queries to DNS, so the rounds are further apart.
const DISCOVERY_PAUSE: Duration = Duration::from_millis(250);
/// A node that expects to be alone first waits this long for a call, in case its cluster has grown since.
const WAIT_FOR_CALLS: Duration = Duration::from_secs(3);
/// After this long, the first node by name founds the cluster with a majority of its peers.
const WAIT_FOR_ALL: Duration = Duration::from_secs(5);
/// An admission may have to wait for the lease of a node that is down.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);
const NO_MAJORITY: &str = "the cluster has no majority just now";

/// A node that is in no cluster yet, and asks its peers to admit it.
pub struct JoiningNode<'a> {
    name: Name,
    address: String,
    has_data: bool,
    /// The random id of this node's data directory.
    disk: u64,
    credentials: &'a PeerCredentials,
    has_met_member: bool,
    /// The pause before the peers are asked again.
    pause: Duration,
    /// What was last logged about each peer.
    reasons: BTreeMap<String, String>,
}

/// What has come of asking one peer.
enum EnrolmentAnswer {
    Admitted(Box<Identity>),
    /// The peer is in no cluster either.
    New {
        has_data: bool,
        report: Option<NewNodeReport>,
    },
    /// The peer is silent, or is a member that cannot admit this node now.
    Failed,
}

impl<'a> JoiningNode<'a> {
    pub fn new(name: Name, address: String, has_data: bool, credentials: &'a PeerCredentials) -> Result<Self, String> {
        let (disk, reasons) = (random()?, BTreeMap::new());
        Ok(Self { name, address, has_data, disk, credentials, has_met_member: false, pause: RETRY_PAUSE, reasons })
    }

    /// Asks the configured peers again and again, until this node is admitted, founds a cluster or is refused for good.
    pub async fn enrol(mut self, configured: &[(Name, String)]) -> Result<Identity, String> {
        let peers = Vec::from_iter(configured.iter().filter(|(peer, _)| *peer != self.name).cloned());
        let began = Instant::now();
        loop {
            let mut undecided = BTreeMap::from([(self.name.clone(), self.has_data)]);
            for (peer, address) in &peers {
                match self.ask(peer, address).await? {
                    EnrolmentAnswer::Admitted(identity) => return Ok(*identity),
                    EnrolmentAnswer::New { has_data, .. } => _ = undecided.insert(peer.clone(), has_data),
                    EnrolmentAnswer::Failed => {}
                }
            }
            if !self.has_met_member && self.should_found(&peers, &undecided, began.elapsed() > WAIT_FOR_ALL)? {
                return self.found();
            }
            tokio::time::sleep(std::mem::replace(&mut self.pause, RETRY_PAUSE)).await;
        }
    }

    /// Like [`JoiningNode::enrol`], with peers that are discovered, and the stricter rule of a [`FoundingRound`].
    pub async fn discover(mut self, discovery: &PeerDiscovery, callers: &Callers) -> Result<Identity, String> {
        if discovery.cluster_size == 1 {
            tokio::time::sleep(WAIT_FOR_CALLS).await;
        }
        let mut addresses = BTreeSet::new();
        loop {
            let mut round = FoundingRound::new(self.name.clone(), self.has_data, discovery.cluster_size);
            addresses.extend(callers.addresses());
            match discovery.source.addresses().await {
                Ok(found) => addresses.extend(found),
                Err(error) => {
                    self.log_wait("DNS", error.to_string());
                    round.add_other_answer();
                }
            }
            addresses.remove(&self.address);
            for address in &addresses {
                match self.ask(address, address).await? {
                    EnrolmentAnswer::Admitted(identity) => return Ok(*identity),
                    EnrolmentAnswer::New { has_data, report: Some(report) } => round.add_new_node(report, has_data),
                    EnrolmentAnswer::New { report: None, .. } => {
                        self.log_wait(address, "it does not use peer discovery".into());
                        round.add_other_answer();
                    }
                    EnrolmentAnswer::Failed => round.add_other_answer(),
                }
            }
            if !self.has_met_member {
                match round.decide(callers) {
                    FoundingDecision::Found => return self.found(),
                    FoundingDecision::GiveUp => return Err(has_data_of_its_own(&self.name)),
                    FoundingDecision::Wait(reason) => self.log_wait(&self.name.clone(), reason),
                }
            }
            addresses = round.mentioned_addresses();
            tokio::time::sleep(std::mem::replace(&mut self.pause, RETRY_PAUSE).max(DISCOVERY_PAUSE)).await;
        }
    }

    /// Asks one peer to admit this node. Fails if the peer refuses for good. The log calls the peer `label`.
    async fn ask(&mut self, label: &str, address: &str) -> Result<EnrolmentAnswer, String> {
        let purpose = DialPurpose::Enrol {
            name: self.name.clone(),
            address: self.address.clone(),
            disk: self.disk,
            has_data: self.has_data,
            level: FormatLevel::LATEST,
        };
        let ask = async { handshake::receive(&mut self.credentials.dial(address, &purpose).await?).await };
        let failure = match tokio::time::timeout(ADMISSION_TIMEOUT, ask).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(DialResponse::Admitted { cluster, members }) => {
                return Ok(EnrolmentAnswer::Admitted(self.identity(cluster, members, ClusterEntry::Joined)?.into()));
            }
            Ok(DialResponse::Never(reason)) => return Err(reason),
            Ok(DialResponse::Undecided { has_data, report }) => return Ok(EnrolmentAnswer::New { has_data, report }),
            Ok(response) => {
                self.has_met_member = true;
                if let DialResponse::NotNow(reason) = response {
                    reason
                } else {
                    format!("it has answered {response:?}")
                }
            }
            Err(error) => {
                self.pause = self.pause.max(handshake::pause_after(&error));
                error.to_string()
            }
        };
        self.log_wait(label, failure);
        Ok(EnrolmentAnswer::Failed)
    }

    /// Logs why this node waits, unless that is what it last logged about `node`.
    fn log_wait(&mut self, node: &str, reason: String) {
        if self.reasons.insert(node.into(), reason.clone()).as_ref() != Some(&reason) {
            tracing::warn!(node, reason, "waiting to join the cluster");
        }
    }

    /// `undecided` has this node and the peers that have answered, each with whether it has data.
    fn should_found(
        &self,
        peers: &[(Name, String)],
        undecided: &BTreeMap<Name, bool>,
        has_waited: bool,
    ) -> Result<bool, String> {
        let with_data = Vec::from_iter(undecided.iter().filter(|(_, has_data)| **has_data).map(|(name, _)| name));
        let is_first = peers.iter().all(|(peer, _)| self.name < *peer);
        let all = peers.len() + 1;
        match with_data[..] {
            [first, _, ..] if self.has_data && *first != self.name => Err(has_data_of_its_own(&self.name)),
            [founder, ..] if undecided.len() == all => Ok(*founder == self.name),
            [founder, ..] if *founder != self.name => Ok(false),
            _ => Ok(is_first && (undecided.len() == all || has_waited && 2 * undecided.len() > all)),
        }
    }

    fn found(&self) -> Result<Identity, String> {
        let mut members = Members::default();
        members.add(self.name.clone(), self.address.clone(), self.disk);
        self.identity(random()?, members, ClusterEntry::Founded)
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
