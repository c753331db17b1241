//! The WebSockets and event streams that the host holds for one mod, and their topics.
//!
//! They belong to the mod and not to an instance, so they outlast its crashes, upgrades and idling.

mod call;
mod push;
mod queue;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use foldhash::HashMap;
use modhost_common::{
    error::{Code, Result},
    util::random,
};
use modhost_protocol::{
    CallerKind,
    sockets::{Message, Push},
};
use parking_lot::Mutex;

use self::queue::Waiting;
pub use self::{
    call::{SocketEvent, SocketRequest},
    push::Pusher,
    queue::{Ending, Outgoing, Queue, close_code},
};
use super::{
    CallerKey,
    account::{Account, Charge, Resource, most_sockets},
    mod_dispatcher::{Availability, View},
    request::Request,
    route::authorize,
};
use crate::instance::CheckedRegistrations;

pub struct Sockets {
    account: Arc<Account>,
    /// The clients of all mods.
    on_host: Arc<AtomicUsize>,
    clients: Mutex<Clients>,
}

#[derive(Default)]
struct Clients {
    by_id: HashMap<Arc<str>, Entry>,
    by_topic: HashMap<String, HashMap<Arc<str>, Arc<Queue>>>,
}

struct Entry {
    queue: Arc<Queue>,
    topics: Vec<String>,
    /// An event stream's. A WebSocket has none.
    method: Option<Box<str>>,
    path: Box<str>,
    caller: CallerKind,
    /// The caller's name, if it is an agent.
    agent: Option<Box<str>>,
    is_granted: bool,
}

/// One connected client. Dropping it ends its subscriptions.
pub struct Client {
    pub id: Arc<str>,
    pub queue: Arc<Queue>,
    pub charge: Charge,
    sockets: Arc<Sockets>,
}

impl Sockets {
    pub(super) fn new(account: Arc<Account>, on_host: Arc<AtomicUsize>) -> Arc<Self> {
        Arc::new(Self { account, on_host, clients: Mutex::default() })
    }

    /// `method` is that of an event stream's route.
    pub fn connect(
        self: &Arc<Self>,
        request: &Request,
        method: Option<&str>,
        path: &str,
        is_granted: bool,
    ) -> Result<Client> {
        let mut charge = self.account.charge(request.key.clone());
        charge.add(Resource::Sockets, 1)?;
        let others = self.on_host.fetch_add(1, Relaxed);
        let client = Client {
            id: random::hex::<12>().into(),
            queue: Arc::new(Queue::new(method.is_some())),
            charge,
            sockets: Arc::clone(self),
        };
        if others >= most_sockets() {
            return Err(Code::Overloaded
                .because(format!("the host holds {others} sockets, which is half of its file descriptors"))
                .fix("try again shortly; the operator can raise `ulimit -n`"));
        }
        let entry = Entry {
            queue: Arc::clone(&client.queue),
            topics: Vec::new(),
            method: method.map(Into::into),
            path: path.into(),
            caller: request.caller.kind,
            agent: request
                .caller
                .id
                .as_deref()
                .filter(|_| request.caller.kind == CallerKind::Agent)
                .map(Into::into),
            is_granted,
        };
        self.clients.lock().by_id.insert(Arc::clone(&client.id), entry);
        Ok(client)
    }

    pub fn count(&self) -> usize {
        self.account.total(Resource::Sockets)
    }

    /// Queues it for the clients on this host, and waits for none of them. With an `agent`, a publish reaches only that agent's.
    pub fn push(&self, push: Push, agent: Option<&str>) {
        let clients = self.clients.lock();
        match push {
            Push::Publish { topic, text } => {
                let is_meant = |id: &str| {
                    agent.is_none()
                        || clients.by_id.get(id).is_some_and(|entry| entry.agent.as_deref() == agent)
                };
                let subscribers = clients.by_topic.get(&topic).into_iter().flatten();
                let subscribers = subscribers.filter(|(id, _)| is_meant(id)).map(|(_, queue)| queue);
                self.offer(&clients, subscribers, Message::Text(text));
            }
            Push::Send { socket, message } => {
                self.offer(&clients, clients.by_id.get(&*socket).map(|entry| &entry.queue), message);
            }
            Push::Close { socket, code, reason } => {
                clients.by_id.get(&*socket).inspect(|entry| entry.queue.end(Ending::new(code, &reason)));
            }
        }
    }

    pub fn close_all(&self, ending: &Ending) {
        self.clients.lock().by_id.values().for_each(|entry| entry.queue.end(ending.clone()));
    }

    /// Closes the clients that could no longer connect.
    pub fn follow(&self, view: &View) {
        if view.is_leaving {
            return self.close_all(&Ending::new(close_code::RESTARTING, "the host is shutting down"));
        }
        if matches!(view.availability, Availability::Closed) {
            return self.close_all(&Ending::new(close_code::GOING_AWAY, "the mod was disabled"));
        }
        let serving = view.gates.first().map(|gate| gate.instance.registered.load_full());
        let is_admitted = |entry: &Entry| {
            (view.has_public_routes || !entry.needs_public_route())
                && serving.as_ref().is_none_or(|registered| entry.is_admitted_by(registered))
        };
        for entry in self.clients.lock().by_id.values().filter(|entry| !is_admitted(entry)) {
            entry.queue.end(Ending::new(close_code::REFUSED, "this path is no longer open to this caller"));
        }
    }

    fn holds(&self, id: &str) -> bool {
        self.clients.lock().by_id.contains_key(id)
    }

    /// The message is encoded and charged once, however many clients wait for it.
    fn offer<'a>(
        &self,
        clients: &Clients,
        queues: impl IntoIterator<Item = &'a Arc<Queue>>,
        message: Message,
    ) {
        let (streams, sockets): (Vec<_>, Vec<_>) = queues.into_iter().partition(|queue| queue.takes_events);
        let outgoing = Outgoing::from(message);
        let event = (!streams.is_empty()).then(|| outgoing.as_event());
        for (queues, outgoing) in [(streams, event), (sockets, Some(outgoing))] {
            let Some(outgoing) = outgoing.filter(|_| !queues.is_empty()) else { continue };
            match self.make_room(clients, outgoing.weight()) {
                Some(_charge) => {
                    let waiting = Arc::new(Waiting { outgoing, _charge });
                    queues.iter().for_each(|queue| queue.offer(&waiting));
                }
                None => queues.iter().for_each(|queue| queue.end_as_too_slow()),
            }
        }
    }

    /// Closes the clients that are furthest behind, until the bytes fit.
    fn make_room(&self, clients: &Clients, bytes: usize) -> Option<Charge> {
        let charged = || {
            let mut charge = self.account.charge(CallerKey::Operator);
            charge.add(Resource::SocketBytes, bytes).ok().map(|()| charge)
        };
        charged().or_else(|| {
            let backlogs = clients.by_id.values().map(|entry| (entry.queue.backlog(), &entry.queue));
            let mut behind = Vec::from_iter(backlogs.filter(|(backlog, _)| *backlog > 0));
            behind.sort_by_key(|(backlog, _)| *backlog);
            behind.iter().rev().find_map(|(_, queue)| {
                queue.end_as_too_slow();
                charged()
            })
        })
    }
}

impl Entry {
    fn is_admitted_by(&self, registered: &CheckedRegistrations) -> bool {
        let access = match &self.method {
            Some(method) => registered.route(method, &self.path).map(|(route, _)| route.access),
            None => registered.socket(&self.path).map(|(socket, _)| socket.access),
        };
        access.is_ok_and(|access| authorize(access, self.caller, self.is_granted).is_ok())
    }

    fn needs_public_route(&self) -> bool {
        self.caller == CallerKind::Anonymous || (self.caller == CallerKind::Agent && !self.is_granted)
    }
}

impl Client {
    /// Replaces its topics.
    pub fn subscribe(&self, topics: Vec<String>) {
        let Clients { by_id, by_topic } = &mut *self.sockets.clients.lock();
        let Some(entry) = by_id.get_mut(&self.id) else { return };
        for topic in std::mem::replace(&mut entry.topics, topics) {
            let subscribers = by_topic.get_mut(&topic);
            if subscribers.is_some_and(|all| all.remove(&self.id).is_some() && all.is_empty()) {
                by_topic.remove(&topic);
            }
        }
        for topic in &entry.topics {
            by_topic.entry(topic.clone()).or_default().insert(Arc::clone(&self.id), Arc::clone(&self.queue));
        }
    }

    pub fn send(&self, message: Message) {
        self.sockets.offer(&self.sockets.clients.lock(), [&self.queue], message);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.subscribe(Vec::new());
        self.sockets.clients.lock().by_id.remove(&self.id);
        self.sockets.on_host.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use modhost_common::config::{Config, LiveConfig};
    use modhost_protocol::Caller;

    use super::*;

    fn sockets(socket_bytes: usize) -> Arc<Sockets> {
        let mut config = Config::new("");
        config.limits.socket_bytes = socket_bytes;
        Sockets::new(Account::new("`m`".into(), LiveConfig::new(config)), Arc::default())
    }

    fn subscriber(sockets: &Arc<Sockets>, topics: &[&str]) -> Client {
        let client = sockets
            .connect(&Request::new(Caller::new(CallerKind::Operator), None), None, "/", false)
            .unwrap();
        client.subscribe(topics.iter().map(ToString::to_string).collect());
        client
    }

    fn publish(sockets: &Sockets, topic: &str, text: &str) {
        sockets.push(Push::Publish { topic: topic.into(), text: text.into() }, None);
    }

    fn taken(client: &Client) -> Vec<String> {
        let next = || client.queue.next().now_or_never().flatten();
        std::iter::from_fn(next).map(|message| String::from_utf8_lossy(&message.bytes).into()).collect()
    }

    #[test]
    fn a_publish_reaches_each_subscriber_once_and_nothing_is_left() {
        let sockets = sockets(10_000);
        let [both, moved] = [subscriber(&sockets, &["a", "b", "a"]), subscriber(&sockets, &["a"])];
        publish(&sockets, "a", "1");
        moved.subscribe(vec!["c".into()]);
        ["a", "b", "c"].into_iter().for_each(|topic| publish(&sockets, topic, topic));
        assert_eq!([taken(&both), taken(&moved)], [vec!["1", "a", "b"], vec!["1", "c"]]);
        drop((both, moved));
        assert!(sockets.clients.lock().by_topic.is_empty());
        assert_eq!(
            [sockets.count(), sockets.account.total(Resource::SocketBytes), sockets.on_host.load(Relaxed)],
            [0; 3]
        );
    }

    #[test]
    fn when_the_account_is_full_the_client_that_is_furthest_behind_goes() {
        let sockets = sockets(10_000);
        let [stalled, lagging, quick] = ["a", "b", "c"].map(|topic| subscriber(&sockets, &[topic]));
        publish(&sockets, "a", &"x".repeat(6000));
        publish(&sockets, "b", &"x".repeat(2000));
        publish(&sockets, "c", &"x".repeat(3000));
        assert_eq!([&stalled, &lagging, &quick].map(|client| taken(client).len()), [0, 1, 1]);
        assert_eq!(stalled.queue.ending().unwrap().code, close_code::TRY_AGAIN);
        assert!(lagging.queue.ending().is_none());
    }

    #[test]
    fn a_client_that_reads_nothing_is_closed_and_another_gets_everything() {
        let sockets = sockets(usize::MAX / 2);
        let [stalled, quick] = [(); 2].map(|()| subscriber(&sockets, &["a"]));
        for _ in 0..17 {
            publish(&sockets, "a", &"x".repeat(1 << 20));
            assert_eq!(taken(&quick).len(), 1);
        }
        assert!(stalled.queue.ending().is_some() && quick.queue.ending().is_none());
        assert_eq!(sockets.account.total(Resource::SocketBytes), 0);
    }
}
