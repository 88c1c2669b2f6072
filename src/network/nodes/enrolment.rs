//! How a node without an identity gets one: a member of a cluster has it admitted, or it founds a cluster itself.
//!
//! Among nodes that are all new, the founder is the one that has data, or else the first by name. It begins as the only
//! member, and the others join it as any later node would.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::directory::{Directory, older_version};
use super::handshake::{self, PeerCredentials};
use super::messages::{Purpose, Verdict};
use crate::catalog::{Change, ClusterChange, FormatLevel, Members};
use crate::command::{Answer, Callback};
use crate::id::{Name, ShardId};
use crate::shard::Identity;

const PAUSE: Duration = Duration::from_millis(50);
/// After this long, the first node by name founds the cluster with a majority of its peers.
const WAIT_FOR_ALL: Duration = Duration::from_secs(5);
/// An admission may have to wait for the lease of a node that is down.
const ADMISSION: Duration = Duration::from_secs(10);
const NO_MAJORITY: &str = "the cluster has no majority just now";

pub struct Candidate<'a> {
    pub name: Name,
    pub address: String,
    pub has_data: bool,
    /// Without itself.
    pub peers: Vec<(Name, String)>,
    pub credentials: &'a PeerCredentials,
}

impl Candidate<'_> {
    pub async fn enrol(&self) -> Result<Identity, String> {
        let (disk, began, mut complaints) = (random()?, Instant::now(), BTreeMap::new());
        let (name, address, has_data) = (self.name.clone(), self.address.clone(), self.has_data);
        let (purpose, mut has_met_member) =
            (Purpose::Enrol { name, address, disk, has_data, level: FormatLevel::LATEST }, false);
        loop {
            let (mut undecided, mut pause) = (BTreeMap::from([(&self.name, self.has_data)]), PAUSE);
            for (peer, address) in &self.peers {
                let ask = async { handshake::receive(&mut self.credentials.dial(address, &purpose).await?).await };
                let complaint = match tokio::time::timeout(ADMISSION, ask).await.unwrap_or_else(|late| Err(late.into()))
                {
                    Ok(Verdict::Admitted { cluster, members }) => return self.identity(cluster, members, false),
                    Ok(Verdict::Never(reason)) => return Err(reason),
                    Ok(Verdict::Undecided { has_data }) => {
                        undecided.insert(peer, has_data);
                        continue;
                    }
                    Ok(verdict) => {
                        has_met_member = true;
                        if let Verdict::NotNow(reason) = verdict {
                            reason
                        } else {
                            format!("it has answered {verdict:?}")
                        }
                    }
                    Err(error) => {
                        pause = pause.max(handshake::pause_after(&error));
                        error.to_string()
                    }
                };
                if complaints.insert(peer, complaint.clone()).as_ref() != Some(&complaint) {
                    tracing::warn!(node = ?peer, reason = complaint, "waiting to join the cluster");
                }
            }
            if !has_met_member && self.should_found(&undecided, began.elapsed() > WAIT_FOR_ALL)? {
                let mut members = Members::default();
                members.add(self.name.clone(), self.address.clone(), disk);
                return self.identity(random()?, members, true);
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// `undecided` has those that have answered, and this one, each with whether it has data.
    fn should_found(&self, undecided: &BTreeMap<&Name, bool>, has_waited: bool) -> Result<bool, String> {
        let with_data = Vec::from_iter(undecided.iter().filter(|(_, has_data)| **has_data).map(|(name, _)| *name));
        let (is_first, all) = (self.peers.iter().all(|(peer, _)| self.name < *peer), self.peers.len() + 1);
        match with_data[..] {
            [first, _, ..] if self.has_data && *first != self.name => Err(has_data_of_its_own(&self.name)),
            [founder, ..] if undecided.len() == all => Ok(*founder == self.name),
            [founder, ..] if *founder != self.name => Ok(false),
            _ => Ok(is_first && (undecided.len() == all || has_waited && 2 * undecided.len() > all)),
        }
    }

    fn identity(&self, cluster: u64, members: Members, is_founder: bool) -> Result<Identity, String> {
        let node = members.find(&self.name).ok_or("this node was removed as soon as it had joined")?;
        tracing::info!(id = node.0, "{}", if is_founder { "founded a cluster" } else { "joined a cluster" });
        Ok(Identity::new(cluster, node, self.name.clone(), is_founder, members))
    }
}

/// A member's side.
pub async fn admit(name: Name, address: String, disk: u64, level: FormatLevel, directory: &Directory) -> Verdict {
    if directory.is_running(&name) {
        return Verdict::NotNow(format!("a member named {name} is running"));
    }
    let asked_name = name.clone();
    let objection = directory.ask_catalog(move |shard| {
        let (membership, has_lease) = (shard.catalog().membership()?, shard.standing()?.has_lease);
        let reason = match membership.check_admission(&asked_name, disk) {
            Err(refusal) => refusal.reason.into(),
            Ok(()) if level < membership.level() => older_version(&asked_name, membership.level()),
            Ok(()) if has_lease => return None,
            Ok(()) => NO_MAJORITY.into(),
        };
        // Without a lease, this node's catalog may be out of date.
        Some(if has_lease { Verdict::Never(reason) } else { Verdict::NotNow(reason) })
    });
    if let Some(verdict) = objection.await.unwrap_or(Some(Verdict::NotNow("it is stopping".into()))) {
        return verdict;
    }
    let ((tell, told), shards) = (oneshot::channel(), directory.shards.clone());
    let (cluster, change) = (directory.card.cluster, Change::Cluster(ClusterChange::Admit { name, address, disk }));
    let conclude = move |answer| match answer {
        Answer::Refused(refusal) => _ = tell.send(Verdict::NotNow(refusal.reason.into())),
        _ => shards.operate(ShardId::WRITER, move |shard| {
            let members =
                shard.catalog().membership().map(|membership| membership.members().clone()).unwrap_or_default();
            _ = tell.send(Verdict::Admitted { cluster, members });
        }),
    };
    directory.shards.operate(ShardId::WRITER, |mut shard| shard.propose(change, Callback::new(conclude)));
    let verdict = tokio::time::timeout(ADMISSION - handshake::PATIENCE, told).await.ok().and_then(Result::ok);
    verdict.unwrap_or_else(|| Verdict::NotNow(NO_MAJORITY.into()))
}

pub fn has_data_of_its_own(name: &Name) -> String {
    format!(
        "{name} has data of its own, and so can only found a cluster: start it first, beside nodes whose data directories are empty"
    )
}

fn random() -> Result<u64, String> {
    getrandom::u64().map_err(|error| format!("cannot make an id: {error}"))
}
