//! The cluster's port, and the steps of a member's start: joining, starting the shards, and catching up.

use std::error::Error;
use std::io;
use std::net::TcpListener;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use tokio::runtime::{self, Handle, Runtime};
use tokio::sync::mpsc;

use super::discovery::PeerDiscovery;
use super::enrolment::{self, JoiningNode};
use super::founding::Callers;
use super::handshake::{self, HANDSHAKE_TIMEOUT, PeerCredentials, PeerStream};
use super::messages::{DialPurpose, DialResponse, MemberIdentity, NewNodeReport};
use super::peer_directory::{PeerDirectory, StartupProgress};
use crate::cluster::ShardEvent;
use crate::id::{Name, NodeId};
use crate::limits;
use crate::management::{self, ForwardedRequest, ManagedNode};
use crate::network::port::{LimitedListener, with_timeout};
use crate::network::{Endpoint, HttpServer, OpenPort};
use crate::shard::{CatalogFeed, DescriptorLimit, MemberDirectory, Server, ServerOptions};

/// How often a node that waits for its cluster looks whether it has been told to stop.
const INTERRUPT_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// How long a new node puts off loading its definitions, while it waits for the other new nodes.
const WAIT_FOR_EXPECTED_NODES: Duration = Duration::from_secs(15);
/// The links take less than half of the CPU time that the shards do. Each other node keeps at most two threads busy, one
/// for each direction.
const SHARDS_PER_THREAD: usize = 2;
const MOST_THREADS: usize = 8;
const STILL_STARTING: &str = "it is still starting";

/// The settings of a node that is in a cluster.
pub struct ClusterSettings {
    pub endpoint: Endpoint,
    /// Names with their hosts and ports. This node may be among them.
    pub peers: Vec<(Name, String)>,
    /// Set in place of `peers`.
    pub discovery: Option<PeerDiscovery>,
    pub secret: Vec<u8>,
}

/// Answers the nodes that dial this one. Its fields are set one by one, as this node's start goes on.
struct PeerService {
    credentials: Arc<PeerCredentials>,
    discovery: Option<PeerDiscovery>,
    callers: Callers,
    /// Set for a node that has yet to join: its name, and whether it has data.
    joining: OnceLock<(Name, bool)>,
    is_member: OnceLock<()>,
    directory: OnceLock<Arc<PeerDirectory>>,
    management: OnceLock<(Handle, Router)>,
}

/// Owns the cluster's port and the threads that run all links. The threads end on drop.
pub struct PeerListener {
    runtime: Runtime,
    service: Arc<PeerService>,
    peers: Vec<(Name, String)>,
    pub port: OpenPort,
}

type PeerListenerResult<T> = Result<T, Box<dyn Error>>;

impl PeerListener {
    pub fn start(settings: ClusterSettings, shards: usize) -> PeerListenerResult<Self> {
        let ClusterSettings { endpoint, peers, discovery, secret } = settings;
        let threads = shards.div_ceil(SHARDS_PER_THREAD).clamp(1, MOST_THREADS);
        let (port, listener) = endpoint.listen(&[])?;
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(threads).thread_name("cluster").enable_all().build()?;
        let service = Arc::new(PeerService {
            credentials: Arc::new(PeerCredentials::new(&secret, endpoint.tls)?),
            discovery,
            callers: Callers::default(),
            joining: OnceLock::new(),
            is_member: OnceLock::new(),
            directory: OnceLock::new(),
            management: OnceLock::new(),
        });
        runtime.block_on(async { service.clone().serve(listener) })?;
        Ok(Self { runtime, service, peers, port })
    }

    /// Joins the cluster if need be, and starts the shards. `None` if `is_interrupted` comes first.
    pub fn start_server(
        &self,
        options: &ServerOptions,
        is_interrupted: impl FnMut() -> bool,
    ) -> PeerListenerResult<Option<(Server, CatalogFeed)>> {
        let member_directory = MemberDirectory::open(options)?;
        let name = Name::from(options.settings.node_name.as_str());
        let address = self.own_address(&name);
        let mut identity = match member_directory.identity.clone() {
            Some(identity) => identity,
            None => {
                let has_data = member_directory.has_data;
                self.service.joining.get_or_init(|| (name.clone(), has_data));
                let node = JoiningNode::new(name, address.clone(), has_data, &self.service.credentials)?;
                let identity = match &self.service.discovery {
                    Some(discovery) => self.wait(node.discover(discovery, &self.service.callers), is_interrupted),
                    None => self.wait(node.enrol(&self.peers), is_interrupted),
                };
                let Some(identity) = identity else { return Ok(None) };
                identity?
            }
        };
        self.service.is_member.get_or_init(|| ());
        let (outlet, mut events) = mpsc::unbounded_channel();
        let (server, feed, member) = Server::start_member(options, member_directory, &mut identity, &address, outlet)?;
        let member_identity = MemberIdentity { cluster: identity.cluster, name: identity.name, address, member };
        let directory = PeerDirectory::new(
            member_identity,
            &server,
            self.service.credentials.clone(),
            self.peers.clone(),
            options.settings.body_bytes,
        );
        // A new node's catalog is empty or behind. Any other node's catalog has later members than its identity file.
        let recovered = feed.0.membership().map(|membership| membership.members().clone()).unwrap_or_default();
        let members = if recovered.last >= identity.members.last { recovered } else { identity.members };
        self.runtime.block_on(async { directory.on_shard_event(ShardEvent::Members(members)) });
        self.service.directory.get_or_init(|| directory.clone());
        self.runtime.spawn(directory.clone().watch_for_stalls());
        self.runtime.spawn(async move {
            while let Some(event) = events.recv().await {
                directory.on_shard_event(event);
            }
        });
        Ok(Some((server, feed)))
    }

    fn own_address(&self, name: &Name) -> String {
        if let Some(discovery) = &self.service.discovery {
            return discovery.own_address.clone();
        }
        let listening = self.port.address;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        match self.peers.iter().find(|(peer, _)| peer == name) {
            Some((_, address)) => address.clone(),
            None if listening.ip().is_unspecified() => format!("{host}:{}", listening.port()),
            None => listening.to_string(),
        }
    }

    fn directory(&self) -> PeerListenerResult<&Arc<PeerDirectory>> {
        Ok(self.service.directory.get().ok_or("the shards have not been started")?)
    }

    /// Lets management here and on the other nodes ask each other.
    pub fn connect_management(&self, node: &Arc<ManagedNode>, http: &HttpServer) -> PeerListenerResult<()> {
        node.set_others(self.directory()?.clone());
        self.service.management.get_or_init(|| (http.handle(), management::router(node)));
        Ok(())
    }

    /// Waits until this node has caught up with its cluster. Returns false if `is_interrupted` comes first.
    pub fn await_readiness(&self, is_interrupted: impl FnMut() -> bool) -> PeerListenerResult<bool> {
        tracing::info!("waiting for a majority of the cluster");
        let mut progress = self.directory()?.progress.subscribe();
        let decided = async {
            progress
                .wait_for(|progress| *progress != StartupProgress::CatchingUp)
                .await
                .map(|progress| progress.clone())
        };
        match self.wait(decided, is_interrupted).transpose()? {
            Some(StartupProgress::Refused(reason)) => Err(reason.into()),
            progress => Ok(progress.is_some()),
        }
    }

    /// On a node that has just joined, waits a while for the other nodes that the settings lead it to expect. The queues
    /// of definitions that are loaded afterwards are then spread over all of them. Returns false if `is_interrupted`
    /// comes first.
    pub fn await_expected_nodes(&self, is_interrupted: impl FnMut() -> bool) -> PeerListenerResult<bool> {
        if self.service.joining.get().is_none() {
            return Ok(true);
        }
        let expected = self.service.discovery.as_ref().map_or(self.peers.len(), |discovery| discovery.cluster_size);
        let directory = self.directory()?;
        let have_joined = async {
            while directory.reachable_members().await < expected {
                tokio::time::sleep(INTERRUPT_CHECK_INTERVAL).await;
            }
        };
        let outcome =
            self.wait(async { tokio::time::timeout(WAIT_FOR_EXPECTED_NODES, have_joined).await }, is_interrupted);
        if let Some(Err(_)) = outcome {
            tracing::warn!(expected, "loading the definitions before all nodes have joined");
        }
        Ok(outcome.is_some())
    }

    fn wait<T>(&self, work: impl Future<Output = T>, mut is_interrupted: impl FnMut() -> bool) -> Option<T> {
        let mut work = std::pin::pin!(work);
        while !is_interrupted() {
            if let Ok(result) =
                self.runtime.block_on(async { tokio::time::timeout(INTERRUPT_CHECK_INTERVAL, &mut work).await })
            {
                return Some(result);
            }
        }
        None
    }
}

impl PeerService {
    fn serve(self: Arc<Self>, listener: TcpListener) -> io::Result<()> {
        let mut limited = LimitedListener::new(listener, limits::CLUSTER_HANDSHAKES)?;
        tokio::spawn(async move {
            loop {
                let (socket, origin, place) = limited.next(|| DescriptorLimit(u64::MAX)).await;
                let service = self.clone();
                tokio::spawn(async move {
                    let accepted = with_timeout(
                        "a node's handshake",
                        origin.peer,
                        HANDSHAKE_TIMEOUT,
                        service.credentials.accept(socket),
                    )
                    .await;
                    drop(place);
                    if let Some((stream, purpose)) = accepted {
                        // The dialler reports what goes wrong from here on.
                        let _ = service.answer(stream, purpose).await;
                    }
                });
            }
        });
        Ok(())
    }

    async fn answer(&self, mut stream: PeerStream, purpose: DialPurpose) -> io::Result<()> {
        let is_undecided = self.is_member.get().is_none();
        let response = match (purpose, self.directory.get(), self.joining.get()) {
            (DialPurpose::Enrol { name, address, .. }, None, Some((own_name, has_data))) if is_undecided => {
                self.answer_as_new_node(name, address, own_name, *has_data)
            }
            // To say more could make the dialler take this node for a member.
            (DialPurpose::Enrol { .. }, None, None) if is_undecided => return Ok(()),
            (DialPurpose::Link(member, ..), None, _) => {
                self.callers.add_member(member.name, member.address);
                DialResponse::NotNow(STILL_STARTING.into())
            }
            (_, None, _) => DialResponse::NotNow(STILL_STARTING.into()),
            (DialPurpose::Enrol { name, has_data: true, .. }, Some(_), _) => {
                DialResponse::Never(enrolment::has_data_of_its_own(&name))
            }
            (DialPurpose::Enrol { name, address, disk, level, .. }, Some(directory), _) => {
                enrolment::admit(name, address, disk, level, directory).await
            }
            (DialPurpose::Link(member_identity, meant, class), Some(directory), _) => {
                match check_member(directory, &member_identity, meant).await {
                    Some(refusal) => refusal,
                    None => {
                        handshake::send(&mut stream, &DialResponse::Welcome).await?;
                        directory.listen_to(&member_identity, class, stream);
                        return Ok(());
                    }
                }
            }
            (DialPurpose::Ask(member_identity, meant, request), Some(directory), _) => {
                match check_member(directory, &member_identity, meant).await {
                    Some(refusal) => refusal,
                    None => return self.answer_forwarded(request, stream).await,
                }
            }
        };
        handshake::send(&mut stream, &response).await
    }

    fn answer_as_new_node(&self, caller: Name, address: String, own_name: &Name, has_data: bool) -> DialResponse {
        let Some(PeerDiscovery { cluster_size, .. }) = self.discovery else {
            return DialResponse::Undecided { has_data, report: None };
        };
        match self.callers.add_new_node(caller, address) {
            Some(callers) => {
                let report = NewNodeReport { name: own_name.clone(), callers, cluster_size };
                DialResponse::Undecided { has_data, report: Some(report) }
            }
            None => DialResponse::NotNow(STILL_STARTING.into()),
        }
    }

    /// Answers a forwarded request on the thread of the management API, so that no long list holds up the packets.
    async fn answer_forwarded(&self, request: ForwardedRequest, mut stream: PeerStream) -> io::Result<()> {
        let Some((thread, router)) = self.management.get() else { return Ok(()) };
        let (status, body) = thread.spawn(management::answer(router.clone(), request)).await?;
        handshake::send(&mut stream, &DialResponse::Answered(status, body.len() as u64)).await?;
        handshake::send_bytes(&mut stream, &body).await
    }
}

/// Asks the first shard whether a member may connect. The timeout keeps the dialler's attempts from piling up here,
/// each with its socket, if that shard has stalled.
async fn check_member(
    directory: &PeerDirectory,
    member_identity: &MemberIdentity,
    meant: NodeId,
) -> Option<DialResponse> {
    let decision = tokio::time::timeout(HANDSHAKE_TIMEOUT, directory.check_member(member_identity, meant)).await;
    decision.unwrap_or_else(|_| Some(DialResponse::NotNow("its first shard does not answer".into())))
}
