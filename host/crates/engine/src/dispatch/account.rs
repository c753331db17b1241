//! The account of all that the host holds for one mod's callers, and each caller's share of it.
//!
//! A caller may take more only while it holds less than is still free. So one caller gets half at most, and the next
//! finds room. Strangers divide half of each limit in that way, and the last eighth is the operator's.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use modhost_common::{
    config::{Limits, LiveConfig},
    error::{Code, Error, Result},
};
use parking_lot::Mutex;

use super::request::CallerKey;

/// A shorter answer is about the size of its connection's buffer, and `limits.connections` bounds those.
pub(super) const WORTH_CHARGING: usize = 32 * 1024;

#[derive(Clone, Copy, Debug)]
pub enum Resource {
    Calls,
    Bytes,
    Streams,
    Sockets,
    SocketBytes,
}

/// By [`Resource`].
type Usage = [usize; 5];

pub struct Account {
    /// The subject of a refusal's sentence.
    owner: String,
    config: LiveConfig,
    ledger: Mutex<Ledger>,
}

#[derive(Debug, Default, PartialEq)]
struct Ledger {
    total: Usage,
    strangers: Usage,
    /// The operator has no share, and no entry.
    callers: HashMap<CallerKey, Usage>,
}

/// What one call or answer holds. Dropping it gives that back.
pub struct Charge {
    account: Arc<Account>,
    caller: CallerKey,
    usage: Usage,
}

enum Full {
    /// It would not fit in an empty account.
    Never,
    Limit,
    Share,
}

struct Charged {
    bytes: Bytes,
    _charge: Charge,
}

impl Resource {
    fn limit(self, limits: &Limits) -> (usize, &'static str) {
        match self {
            Self::Calls => (limits.calls, "calls in flight or held (limits.calls)"),
            Self::Bytes => (limits.call_bytes, "bytes of calls and unread answers (limits.call_bytes)"),
            Self::Streams => (limits.streams, "open streams (limits.streams)"),
            Self::Sockets => {
                (limits.sockets.min(most_sockets()), "open sockets (limits.sockets, and `ulimit -n`)")
            }
            Self::SocketBytes => (limits.socket_bytes, "bytes for its sockets (limits.socket_bytes)"),
        }
    }
}

/// Of all mods together. The other descriptors are for calls, and for the mods.
pub(super) fn most_sockets() -> usize {
    modhost_sandbox::process::descriptor_limit() / 2
}

impl Account {
    pub fn new(owner: String, config: LiveConfig) -> Arc<Self> {
        Arc::new(Self { owner, config, ledger: Mutex::default() })
    }

    /// An empty charge.
    pub fn charge(self: &Arc<Self>, caller: CallerKey) -> Charge {
        Charge { account: Arc::clone(self), caller, usage: Usage::default() }
    }

    pub(super) fn limits(&self) -> Limits {
        self.config.limits()
    }

    pub fn total(&self, resource: Resource) -> usize {
        self.ledger.lock().total[resource as usize]
    }

    fn refusal(&self, resource: Resource, full: &Full) -> Error {
        let (limit, what) = resource.limit(&self.config.limits());
        let owner = &self.owner;
        let message = match full {
            Full::Never => {
                let message = format!("it is longer than all the {limit} {what} that {owner} may have");
                return Code::TooLarge.because(message).fix("send or ask for less");
            }
            Full::Limit => format!("{owner} is at its limit of {limit} {what}"),
            Full::Share => format!("this caller has its share of the {limit} {what} that {owner} may have"),
        };
        Code::Overloaded.because(message).fix("try again shortly")
    }
}

impl Charge {
    pub(super) fn limits(&self) -> Limits {
        self.account.limits()
    }

    /// Another, empty, charge to the same caller.
    pub fn another(&self) -> Self {
        self.account.charge(self.caller.clone())
    }

    /// A refusal gives back at once what this held of the resource. So of two uploads that each fit, one goes on.
    pub fn add(&mut self, resource: Resource, amount: usize) -> Result<()> {
        let mut ledger = self.account.ledger.lock();
        let own = self.usage[resource as usize];
        let (limit, _) = resource.limit(&self.account.config.peek().limits);
        let verdict = ledger.check(&self.caller, resource, own, amount, limit);
        let after = if verdict.is_ok() { own + amount } else { 0 };
        let before = self.usage;
        self.usage[resource as usize] = after;
        ledger.change(&self.caller, before, self.usage);
        drop(ledger);
        verdict.map_err(|full| self.account.refusal(resource, &full))
    }

    /// Fails if [`Charge::add`] would now.
    pub fn check(&self, resource: Resource, amount: usize) -> Result<()> {
        let (limit, _) = resource.limit(&self.account.config.peek().limits);
        let verdict = self.account.ledger.lock().check(
            &self.caller,
            resource,
            self.usage[resource as usize],
            amount,
            limit,
        );
        verdict.map_err(|full| self.account.refusal(resource, &full))
    }

    pub fn release(&mut self, resource: Resource) {
        let before = self.usage;
        if std::mem::take(&mut self.usage[resource as usize]) > 0 {
            self.account.ledger.lock().change(&self.caller, before, self.usage);
        }
    }

    /// Charges an answer to the same caller, until the last clone of what this returns is dropped.
    pub fn for_answer(&self, bytes: Bytes) -> Result<Bytes> {
        if bytes.len() < WORTH_CHARGING {
            return Ok(bytes);
        }
        let mut charge = self.another();
        charge.add(Resource::Bytes, bytes.len())?;
        Ok(charge.keep_with(bytes))
    }

    /// Gives back what this holds once the last clone of the result is dropped.
    pub fn keep_with(self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(Charged { bytes, _charge: self })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.usage != Usage::default() {
            self.account.ledger.lock().change(&self.caller, self.usage, Usage::default());
        }
    }
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Ledger {
    /// A charge's `own` part does not count against the shares, and one large body may use the last eighth of an account that
    /// is nearly empty. So any body within the limit can be sent.
    fn check(
        &self,
        caller: &CallerKey,
        resource: Resource,
        own: usize,
        amount: usize,
        limit: usize,
    ) -> Result<(), Full> {
        let of_others = |usage: &Usage| usage[resource as usize] - own;
        let free = limit.saturating_sub(of_others(&self.total));
        if own.saturating_add(amount) > limit && matches!(resource, Resource::Bytes) {
            return Err(Full::Never);
        }
        if own + amount > free {
            return Err(Full::Limit);
        }
        let room = match caller {
            CallerKey::Operator => return Ok(()),
            _ if own + amount + limit / 8 > free && limit - free > limit / 8 => return Err(Full::Limit),
            CallerKey::Named(..) => free,
            CallerKey::Stranger(_) => free.min(limit.div_ceil(2).saturating_sub(of_others(&self.strangers))),
        };
        if self.callers.get(caller).map_or(0, of_others) < room { Ok(()) } else { Err(Full::Share) }
    }

    fn change(&mut self, caller: &CallerKey, from: Usage, to: Usage) {
        let change = |usage: &mut Usage| *usage = std::array::from_fn(|at| usage[at] - from[at] + to[at]);
        change(&mut self.total);
        match caller {
            CallerKey::Operator => return,
            CallerKey::Stranger(_) => change(&mut self.strangers),
            CallerKey::Named(..) => {}
        }
        let usage = self.callers.entry(caller.clone()).or_default();
        change(usage);
        if *usage == Usage::default() {
            self.callers.remove(caller);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use modhost_common::config::Config;
    use modhost_protocol::CallerKind;
    use proptest::{collection, prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    fn account(calls: usize, call_bytes: usize) -> Arc<Account> {
        let mut config = Config::new("");
        (config.limits.calls, config.limits.streams, config.limits.call_bytes) = (calls, calls, call_bytes);
        Account::new("`m`".into(), LiveConfig::new(config))
    }

    fn agent(number: u8) -> CallerKey {
        CallerKey::Named(CallerKind::Agent, number.to_string().into())
    }

    fn stranger(number: u8) -> CallerKey {
        CallerKey::Stranger(Some(Ipv4Addr::new(192, 0, 2, number).into()))
    }

    /// How many calls each caller gets, if each in turn takes all that it can.
    fn taken<const N: usize>(limit: usize, callers: [CallerKey; N]) -> [usize; N] {
        let account = account(limit, 1);
        let mut held = Vec::new();
        callers.map(|caller| {
            let before = held.len();
            let take = || {
                Some(account.charge(caller.clone()))
                    .and_then(|mut charge| charge.add(Resource::Calls, 1).ok().map(|()| charge))
            };
            held.extend(std::iter::from_fn(take));
            held.len() - before
        })
    }

    #[test]
    fn each_caller_leaves_room_for_the_next_and_all_for_the_operator() {
        assert_eq!(
            taken(64, [agent(1), agent(2), agent(3), agent(4), CallerKey::Operator]),
            [32, 16, 8, 0, 8]
        );
        assert_eq!(taken(64, [stranger(1), stranger(2), stranger(3), agent(1)]), [16, 8, 4, 18]);
        assert_eq!(taken(1, [stranger(1), CallerKey::Operator]), [1, 0]);
    }

    #[test]
    fn of_two_bodies_that_each_fit_one_arrives() {
        let account = account(1, 100);
        let [mut first, mut second] = [1, 2].map(|number| account.charge(agent(number)));
        assert!(first.add(Resource::Bytes, 44).is_ok() && second.add(Resource::Bytes, 44).is_ok());
        assert!(first.add(Resource::Bytes, 1).unwrap_err().message.contains("limits.call_bytes"));
        assert!(second.add(Resource::Bytes, 56).is_ok());
        assert_eq!(second.add(Resource::Bytes, 1).unwrap_err().code, Code::TooLarge);
    }

    #[derive(Clone, Debug)]
    enum Step {
        Begin(CallerKey),
        Add(Index, Resource, usize),
        Release(Index, Resource),
        Answer(Index, usize),
        End(Index),
        Read(Index),
    }

    fn step() -> impl Strategy<Value = Step> {
        let caller =
            prop_oneof![Just(CallerKey::Operator), (0..3_u8).prop_map(agent), (0..3_u8).prop_map(stranger)];
        let resource = || prop::sample::select(vec![Resource::Calls, Resource::Bytes, Resource::Streams]);
        let which = any::<Index>;
        prop_oneof![
            caller.prop_map(Step::Begin),
            (which(), resource(), 0..3_usize)
                .prop_map(|(call, resource, amount)| Step::Add(call, resource, amount)),
            (which(), 0..200_000_usize).prop_map(|(call, amount)| Step::Add(call, Resource::Bytes, amount)),
            (which(), resource()).prop_map(|(call, resource)| Step::Release(call, resource)),
            (which(), 0..200_000_usize).prop_map(|(call, length)| Step::Answer(call, length)),
            which().prop_map(Step::End),
            which().prop_map(Step::Read),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_account_is_what_is_held_and_returns_to_zero(steps in collection::vec(step(), 0..200)) {
            let limits = [4, 400_000, 4];
            let account = account(limits[0], limits[1]);
            let (mut calls, mut answers) = (Vec::<Charge>::new(), Vec::<Bytes>::new());
            for step in steps {
                match step {
                    Step::Begin(caller) => calls.push(account.charge(caller)),
                    Step::Read(answer) if !answers.is_empty() => drop(answers.swap_remove(answer.index(answers.len()))),
                    _ if calls.is_empty() => {}
                    Step::Add(call, resource, amount) => _ = call.get_mut(&mut calls).add(resource, amount),
                    Step::Release(call, resource) => call.get_mut(&mut calls).release(resource),
                    Step::Answer(call, length) => answers.extend(call.get(&calls).for_answer(vec![0; length].into())),
                    Step::End(call) => drop(calls.swap_remove(call.index(calls.len()))),
                    Step::Read(_) => {}
                }
                let mut held: Usage = std::array::from_fn(|resource| calls.iter().map(|call| call.usage[resource]).sum());
                held[1] += answers.iter().map(Bytes::len).filter(|length| *length >= WORTH_CHARGING).sum::<usize>();
                prop_assert_eq!(account.ledger.lock().total, held);
                prop_assert!(held.iter().zip(limits).all(|(held, limit)| *held <= limit));
            }
            drop((calls, answers));
            prop_assert_eq!(&*account.ledger.lock(), &Ledger::default());
        }
    }
}
