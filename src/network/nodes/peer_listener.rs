//! The cluster's port, and a node's way from there to being ready.

use std::error::Error;
use std::io;
use std::net::TcpListener;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use tokio::runtime::{self, Handle, Runtime};
use tokio::sync::mpsc;

use super::directory::{Directory, Progress};
use super::enrolment::{self, Candidate};
use super::handshake::{self, PATIENCE, PeerCredentials, Stream};
use super::messages::{Card, Purpose, Verdict};
use crate::cluster::ShardEvent;
use crate::id::{Name, NodeId};
use crate::limits;
use crate::management::{self, ForwardedRequest, ManagedNode};
use crate::network::port::{Gate, patiently};
use crate::network::{Endpoint, HttpServer, OpenPort};
use crate::shard::{CatalogFeed, DescriptorLimit, MemberDirectory, Server, ServerOptions};

/// How often a node that waits for its cluster looks whether it has been told to stop.
const GLANCE: Duration = Duration::from_millis(50);

pub struct ClusterSettings {
    pub endpoint: Endpoint,
    /// Names with their hosts and ports. This node may be among them.
    pub peers: Vec<(Name, String)>,
    pub secret: Vec<u8>,
}

/// What the port answers with, as the start goes on.
struct Desk {
    credentials: Arc<PeerCredentials>,
    /// Set for a node that has yet to join.
    has_data: OnceLock<bool>,
    is_member: OnceLock<()>,
    directory: OnceLock<Arc<Directory>>,
    management: OnceLock<(Handle, Router)>,
}

/// Its thread ends on drop.
pub struct PeerListener {
    runtime: Runtime,
    desk: Arc<Desk>,
    peers: Vec<(Name, String)>,
    pub port: OpenPort,
}

type Result<T> = std::result::Result<T, Box<dyn Error>>;

impl PeerListener {
    pub fn start(ClusterSettings { endpoint, peers, secret }: ClusterSettings) -> Result<Self> {
        let (port, listener) = endpoint.listen(&[])?;
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).thread_name("cluster").enable_all().build()?;
        let (has_data, is_member, directory, management) = Default::default();
        let credentials = Arc::new(PeerCredentials::new(&secret, endpoint.tls)?);
        let desk = Arc::new(Desk { credentials, has_data, is_member, directory, management });
        runtime.block_on(async { desk.clone().serve(listener) })?;
        Ok(Self { runtime, desk, peers, port })
    }

    /// Joins the cluster if need be, and starts the shards. `None` if `is_interrupted` comes first.
    pub fn start_server(
        &self,
        options: &ServerOptions,
        is_interrupted: impl FnMut() -> bool,
    ) -> Result<Option<(Server, CatalogFeed)>> {
        let (member_directory, name) =
            (MemberDirectory::open(options)?, Name::from(options.settings.node_name.as_str()));
        let address = self.own_address(&name);
        let mut identity = match member_directory.identity.clone() {
            Some(identity) => identity,
            None => {
                let has_data = *self.desk.has_data.get_or_init(|| member_directory.has_data);
                let peers = self.peers.iter().filter(|(peer, _)| *peer != name).cloned().collect();
                let candidate =
                    Candidate { name, address: address.clone(), has_data, peers, credentials: &self.desk.credentials };
                let Some(identity) = self.wait(candidate.enrol(), is_interrupted) else { return Ok(None) };
                identity?
            }
        };
        self.desk.is_member.get_or_init(|| ());
        let (outlet, mut news) = mpsc::unbounded_channel();
        let (server, feed, member) = Server::start_member(options, member_directory, &mut identity, &address, outlet)?;
        let card = Card { cluster: identity.cluster, name: identity.name, address, member };
        let directory = Directory::new(card, &server, self.desk.credentials.clone(), self.peers.clone());
        // A new node's catalog is empty or behind, and any other node's knows better than its identity.
        let recovered = feed.0.membership().map(|membership| membership.members().clone()).unwrap_or_default();
        let members = if recovered.last >= identity.members.last { recovered } else { identity.members };
        self.runtime.block_on(async { directory.take_news(ShardEvent::Members(members)) });
        self.desk.directory.get_or_init(|| directory.clone());
        self.runtime.spawn(directory.clone().watch_for_stalls());
        self.runtime.spawn(async move {
            while let Some(news) = news.recv().await {
                directory.take_news(news);
            }
        });
        Ok(Some((server, feed)))
    }

    fn own_address(&self, name: &Name) -> String {
        let (listening, host) = (self.port.address, rustix::system::uname().nodename().to_string_lossy().into_owned());
        match self.peers.iter().find(|(peer, _)| peer == name) {
            Some((_, address)) => address.clone(),
            None if listening.ip().is_unspecified() => format!("{host}:{}", listening.port()),
            None => listening.to_string(),
        }
    }

    fn directory(&self) -> Result<&Arc<Directory>> {
        Ok(self.desk.directory.get().ok_or("the shards have not been started")?)
    }

    /// Lets management here and on the other nodes ask each other.
    pub fn connect_management(&self, node: &Arc<ManagedNode>, http: &HttpServer) -> Result<()> {
        node.set_others(self.directory()?.clone());
        self.desk.management.get_or_init(|| (http.handle(), management::router(node)));
        Ok(())
    }

    /// Waits until this node has caught up with its cluster. Returns false if `is_interrupted` comes first.
    pub fn await_readiness(&self, is_interrupted: impl FnMut() -> bool) -> Result<bool> {
        tracing::info!("waiting for a majority of the cluster");
        let mut progress = self.directory()?.progress.subscribe();
        let decided = async { progress.wait_for(|it| *it != Progress::CatchingUp).await.map(|it| it.clone()) };
        match self.wait(decided, is_interrupted).transpose()? {
            Some(Progress::TurnedAway(reason)) => Err(reason.into()),
            progress => Ok(progress.is_some()),
        }
    }

    fn wait<T>(&self, work: impl Future<Output = T>, mut is_interrupted: impl FnMut() -> bool) -> Option<T> {
        let mut work = std::pin::pin!(work);
        while !is_interrupted() {
            if let Ok(result) = self.runtime.block_on(async { tokio::time::timeout(GLANCE, &mut work).await }) {
                return Some(result);
            }
        }
        None
    }
}

impl Desk {
    fn serve(self: Arc<Self>, listener: TcpListener) -> io::Result<()> {
        let mut gate = Gate::new(listener, limits::CLUSTER_HANDSHAKES)?;
        tokio::spawn(async move {
            loop {
                let ((socket, origin, place), desk) = (gate.next(|| DescriptorLimit(u64::MAX)).await, self.clone());
                tokio::spawn(async move {
                    let accepted =
                        patiently("a node's handshake", origin.peer, PATIENCE, desk.credentials.accept(socket)).await;
                    drop(place);
                    if let Some((stream, purpose)) = accepted {
                        // The dialler reports what goes wrong from here on.
                        let _ = desk.answer(stream, purpose).await;
                    }
                });
            }
        });
        Ok(())
    }

    async fn answer(&self, mut stream: Stream, purpose: Purpose) -> io::Result<()> {
        let is_undecided = self.is_member.get().is_none();
        let verdict = match (purpose, self.directory.get(), self.has_data.get()) {
            (Purpose::Enrol { .. }, None, Some(&has_data)) if is_undecided => Verdict::Undecided { has_data },
            // To say more could make the dialler take this node for a member.
            (Purpose::Enrol { .. }, None, None) if is_undecided => return Ok(()),
            (_, None, _) => Verdict::NotNow("it is still starting".into()),
            (Purpose::Enrol { name, has_data: true, .. }, Some(_), _) => {
                Verdict::Never(enrolment::has_data_of_its_own(&name))
            }
            (Purpose::Enrol { name, address, disk, level, .. }, Some(directory), _) => {
                enrolment::admit(name, address, disk, level, directory).await
            }
            (Purpose::Link(card, meant, class), Some(directory), _) => match objection(directory, &card, meant).await {
                Some(objection) => objection,
                None => {
                    return handshake::send(&mut stream, &Verdict::Welcome)
                        .await
                        .map(|()| directory.listen_to(&card, class, stream));
                }
            },
            (Purpose::Ask(card, meant, question), Some(directory), _) => {
                match objection(directory, &card, meant).await {
                    Some(objection) => objection,
                    None => return self.pass_on(question, stream).await,
                }
            }
        };
        handshake::send(&mut stream, &verdict).await
    }

    /// Management works on its own thread, so that no long list holds up the packets.
    async fn pass_on(&self, question: ForwardedRequest, mut stream: Stream) -> io::Result<()> {
        let Some((thread, router)) = self.management.get() else { return Ok(()) };
        let (status, body) = thread.spawn(management::answer(router.clone(), question)).await?;
        handshake::send(&mut stream, &Verdict::Answered(status, body.len() as u64)).await?;
        handshake::send_bytes(&mut stream, &body).await
    }
}

/// The first shard decides. If it has stalled, the dialler's attempts must not pile up here, each with its socket.
async fn objection(directory: &Directory, card: &Card, meant: NodeId) -> Option<Verdict> {
    let decision = tokio::time::timeout(PATIENCE, directory.objection(card, meant)).await;
    decision.unwrap_or_else(|_| Some(Verdict::NotNow("its first shard does not answer".into())))
}
